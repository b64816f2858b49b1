"""These are the worker's own shaders. Workers have no compiler, so each is shipped compiled, beside its source."""

from importlib.resources import files


def spirv(name: str) -> bytes:
    return (files(__name__) / f"{name}.spv").read_bytes()
