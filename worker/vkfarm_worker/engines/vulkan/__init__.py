"""The `vulkan` engine: direct calls. Import it only in a process that a driver may take down."""
