"""Replays recordings on the shader runner's engines, for `vkfarm replay` and for harnesses that record."""
