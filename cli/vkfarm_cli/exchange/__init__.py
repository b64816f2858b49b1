"""These modules read and write run files, bundles and pasted tables for the commands."""
