"""Records a program through the Vulkan layer, whose sources are in `layer/`."""
