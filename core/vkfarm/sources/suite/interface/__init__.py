"""The manifest's buffers and constants are fitted here to the interface that a compiled shader declares."""
