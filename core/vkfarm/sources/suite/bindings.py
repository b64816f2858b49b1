"""The manifest's buffers are matched with the descriptors that a shader declares."""

from collections.abc import Mapping, Sequence
from typing import get_args

from vkfarm.errors import BenchmarkError
from vkfarm.model.plan import Binding, Buffer, Descriptor
from vkfarm.shaders.modules import Module
from vkfarm.spirv.reflect import ShaderResource

_DESCRIPTORS: dict[str, Descriptor] = {name: name for name in get_args(Descriptor)}
_KINDS = {"storage_buffer": "storage", "uniform_buffer": "uniform"}
_UNDECLARED: dict[str, Descriptor] = {"uniform": "uniform_buffer", "image": "storage_image"}


def bind(
    module: Module, numbers: Sequence[tuple[int, str]], buffers: Mapping[str, Buffer]
) -> tuple[tuple[Binding, ...], dict[str, ShaderResource]]:
    """Return the pass's bindings, and the shader's declaration for each buffer that has one."""
    names = dict(numbers)
    declared: dict[int, ShaderResource] = {}
    for resource in module.interface.resources:
        if resource.set == 0 and resource.binding in names:
            if cause := _disagreement(resource, buffers[names[resource.binding]]):
                raise BenchmarkError(f"{module.label}: binding {resource.binding} ('{resource.name}') {cause}")
            declared[resource.binding] = resource
        elif (resource.set, resource.binding) in module.used_slots:
            cause = (
                f"is in set {resource.set}; only set 0 is bound" if resource.set else "has no buffer in the manifest"
            )
            raise BenchmarkError(f"{module.label}: binding {resource.binding} ('{resource.name}') {cause}")
    bindings = tuple(
        Binding(binding=number, buffer=buffers[name].name, descriptor=_descriptor(declared.get(number), buffers[name]))
        for number, name in sorted(numbers)
    )
    return bindings, {names[number]: resource for number, resource in declared.items()}


def _descriptor(resource: ShaderResource | None, buffer: Buffer) -> Descriptor:
    return _DESCRIPTORS[resource.descriptor] if resource else _UNDECLARED.get(buffer.kind, "storage_buffer")


def _disagreement(resource: ShaderResource, buffer: Buffer) -> str:
    if resource.descriptor not in _DESCRIPTORS:
        return f"is {resource.descriptor}, which a manifest cannot describe"
    kind = _KINDS.get(resource.descriptor, "image")
    if kind != buffer.kind:
        return f'needs kind = "{kind}", but the manifest\'s \'{buffer.name}\' is "{buffer.kind}"'
    if kind == "uniform" and buffer.content is None and buffer.size < resource.block.size:
        return f"takes {resource.block.size} bytes, but the manifest's '{buffer.name}' has {buffer.size}"
    if kind != "image":
        return ""
    if resource.dimensions != len(buffer.shape) - 1:
        return f"is a {resource.dimensions}D image, but the manifest's '{buffer.name}' is {len(buffer.shape) - 1}D"
    texels = f"{buffer.dtype}x{buffer.shape[-1]}"
    if resource.texel != buffer.dtype[0] or resource.format not in ("", texels):
        expected = resource.format or {"f": "float", "i": "signed", "u": "unsigned"}.get(resource.texel)
        return f"has {expected} texels, but the manifest's '{buffer.name}' has {texels}"
    return ""
