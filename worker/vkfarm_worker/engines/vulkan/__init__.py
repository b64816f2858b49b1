"""The `vulkan` engine calls Vulkan directly. Import it only in a process that a driver may crash."""
