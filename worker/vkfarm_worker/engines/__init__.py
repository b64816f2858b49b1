"""An engine runs a plan on a device. There are two: `kp` and `vulkan`."""
