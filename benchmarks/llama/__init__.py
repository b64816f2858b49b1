"""These manifests describe five of llama.cpp's shaders. The shaders themselves are not in this repository."""
