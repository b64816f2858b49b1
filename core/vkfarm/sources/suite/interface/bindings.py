"""The manifest's buffers are matched with the descriptors that a shader declares."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import get_args

from vkfarm.errors import BenchmarkError
from vkfarm.manifest.slots import Slot
from vkfarm.model.plan import Binding, Buffer, Descriptor
from vkfarm.shaders.modules import Module
from vkfarm.spirv.reflect import ShaderResource
from vkfarm.util.text import listed, suggestion

_DESCRIPTORS: dict[str, Descriptor] = {name: name for name in get_args(Descriptor)}
_UNDECLARED: dict[str, Descriptor] = {"uniform": "uniform_buffer", "image": "storage_image"}
_NORMALISED = {"u8": "UNORM", "u16": "UNORM", "i8": "SNORM", "i16": "SNORM"}
_Place = tuple[int, int]


@dataclass
class BoundBuffers:
    bindings: list[Binding] = field(default_factory=list)
    declared: dict[str, list[ShaderResource]] = field(default_factory=dict)
    """These are the shader's declarations for each buffer that has any."""
    undeclared: dict[str, str] = field(default_factory=dict)
    """Each of the other buffers has a message here."""


def bind(
    module: Module, slots: Sequence[Slot], buffers: Mapping[str, Buffer], texels: Collection[str], names_first: bool
) -> BoundBuffers:
    """Return the pass's bindings. `texels` names the buffers whose last axis is a texel's channels.

    Where the manifest states no slot, buffers bind in order, or else to their namesakes; `names_first` reverses that.
    """
    binder = _Binder(module, buffers, texels)
    named = binder.namesakes(slots)
    if named is None:
        return binder.bound(slots)
    if not names_first:
        with suppress(BenchmarkError):
            return binder.bound(slots)
    return binder.bound(named)


def vulkan_format(resource: ShaderResource, dtype: str, channels: int) -> str:
    """Return the format, by Vulkan's name, in which the shader sees numbers of this type."""
    numbers = {"f": "SFLOAT", "i": "SINT", "u": "UINT"}[dtype[0]]
    sizes = "".join(f"{channel}{dtype[1:]}" for channel in "RGBA"[:channels])
    return f"{sizes}_{_NORMALISED[dtype] if is_normalised(resource, dtype) else numbers}"


def is_normalised(resource: ShaderResource, dtype: str) -> bool:
    return resource.texel == "f" and dtype in _NORMALISED


class _Binder:
    def __init__(self, module: Module, buffers: Mapping[str, Buffer], texels: Collection[str]) -> None:
        self._module, self._buffers, self._texels = module, buffers, texels
        self._at: dict[_Place, list[ShaderResource]] = {}
        """Several declarations may share a binding."""
        self._samplers: dict[_Place, ShaderResource] = {}
        for resource in module.interface.resources:
            place = (resource.set, resource.binding)
            if resource.descriptor == "sampler":
                self._samplers[place] = resource
            elif resource.used or not any(other.used for other in self._at.get(place, ())):
                kept = [other for other in self._at.get(place, ()) if other.used or not resource.used]
                self._at[place] = [*kept, resource]
        self._named: dict[str, list[_Place]] = {}
        for resource in module.interface.resources:
            for name in resource.names if resource.descriptor != "sampler" else ():
                self._named.setdefault(name, []).append((resource.set, resource.binding))

    def namesakes(self, slots: Sequence[Slot]) -> list[Slot] | None:
        """Return the slots by name, if the names cover all that the shader uses and differ from the order."""
        if any(slot.stated for slot in slots):
            return None
        by_name = {place: slot.buffer for slot in slots for place in self._named.get(slot.buffer, ())}
        in_order: dict[tuple[int, int | str], str] = {(slot.set, slot.binding): slot.buffer for slot in slots}
        covered = self._module.used_slots & self._at.keys() <= by_name.keys()
        if not covered or all(in_order.get(place) == buffer for place, buffer in by_name.items()):
            return None
        return [Slot(slot.buffer, slot.buffer) for slot in slots]

    def bound(self, slots: Sequence[Slot]) -> BoundBuffers:
        result = BoundBuffers()
        claims: dict[_Place, list[Slot]] = {}
        for slot in slots:
            if isinstance(slot.binding, int):
                places, absence = [(slot.set, slot.binding)], _numbered(slot.set, slot.binding)
            else:
                places = self._named.get(slot.binding, [])
                absence = f"binding called '{slot.binding}'"
            for place in dict.fromkeys(places):
                claims.setdefault(place, []).append(slot)
                result.declared.setdefault(slot.buffer, []).extend(self._at.get(place, ()))
            hint = "" if places else suggestion(str(slot.binding), self._named)
            result.undeclared.setdefault(slot.buffer, f"no {absence} for buffer '{slot.buffer}'{hint}")
        for place, resources in self._at.items():
            if place not in claims and place in self._module.used_slots:
                unknown = [slot.binding for slot in slots if isinstance(slot.binding, str)]
                unknown = [f"'{name}'" for name in unknown if name not in self._named]
                hint = f", which names {listed(unknown)}; the shader does not" if unknown else ""
                raise self._fault(resources[0], f"has no buffer in the manifest{hint}")
        for place, claimants in claims.items():
            result.bindings += self._bindings(place, claimants)
        result.bindings += [
            Binding(binding=sampler.binding, buffer="", descriptor="sampler", set=sampler.set, element=element)
            for place, sampler in self._samplers.items()
            if place in self._module.used_slots
            for element in range(sampler.count or 1)
        ]
        result.bindings.sort(key=lambda binding: (binding.set, binding.binding, binding.element))
        result.declared = {name: resources for name, resources in result.declared.items() if resources}
        result.undeclared = {name: text for name, text in result.undeclared.items() if name not in result.declared}
        return result

    def _bindings(self, place: _Place, slots: list[Slot]) -> list[Binding]:
        if place in self._samplers and place in self._module.used_slots:
            raise self._fault(self._samplers[place], f"is a sampler, so '{slots[0].buffer}' needs another `binding`")
        if place not in self._at:
            buffer = self._buffers[slots[0].buffer]
            descriptor = _UNDECLARED.get(buffer.kind, "storage_buffer")
            return [Binding(binding=place[1], buffer=buffer.name, descriptor=descriptor, set=place[0])]
        resource = self._at[place][-1]
        return [
            self._binding(self._at[place], name, element)
            for element, name in enumerate(self._elements(resource, slots))
        ]

    def _elements(self, resource: ShaderResource, slots: list[Slot]) -> list[str]:
        """Return the buffer for each descriptor of the resource."""
        given: dict[int | None, str] = {}
        for slot in slots:
            if given.setdefault(slot.element, slot.buffer) != slot.buffer:
                raise self._fault(resource, f"is given both '{given[slot.element]}' and '{slot.buffer}'")
        last = max(element or 0 for element in given)
        count = resource.count or last + 1
        if last >= count:
            raise self._fault(resource, f"has no element {last}")
        names = [given.get(element, given.get(None, "")) for element in range(count)]
        if "" in names:
            raise self._fault(resource, f"has no buffer for its element {names.index('')}")
        return names

    def _binding(self, resources: list[ShaderResource], name: str, element: int) -> Binding:
        buffer, resource = self._buffers[name], resources[-1]
        channels = 1
        if buffer.kind == "image" or name in self._texels:
            channels = buffer.shape[-1]
        elif resource.format:
            channels = int(resource.format[-1])
        for declaration in resources:
            if cause := _disagreement(declaration, buffer, channels):
                raise self._fault(declaration, cause)
        return Binding(
            binding=resource.binding,
            buffer=buffer.name,
            descriptor=_DESCRIPTORS[resource.descriptor],
            set=resource.set,
            element=element,
            format=vulkan_format(resource, buffer.dtype, channels) if "texel" in resource.descriptor else None,
        )

    def _fault(self, resource: ShaderResource, cause: str) -> BenchmarkError:
        place = _numbered(resource.set, resource.binding)
        return BenchmarkError(f"{self._module.label}: {place} ('{resource.name}') {cause}")


def _numbered(descriptor_set: int, binding: int) -> str:
    return f"binding {binding}" + (f" of set {descriptor_set}" if descriptor_set else "")


def _disagreement(resource: ShaderResource, buffer: Buffer, channels: int) -> str:
    if resource.descriptor not in _DESCRIPTORS:
        return f"is {resource.descriptor}, which a manifest cannot describe"
    if resource.kind != buffer.kind:
        return f'needs kind = "{resource.kind}", but the manifest\'s \'{buffer.name}\' is "{buffer.kind}"'
    if buffer.kind == "uniform" and buffer.content is None and buffer.size < resource.block.size:
        return f"takes {resource.block.size} bytes, but the manifest's '{buffer.name}' has {buffer.size}"
    if buffer.kind == "image" and resource.dimensions != len(buffer.shape) - 1:
        return f"is a {resource.dimensions}D image, but the manifest's '{buffer.name}' is {len(buffer.shape) - 1}D"
    texels = f"{buffer.dtype}x{channels}"
    same_numbers = resource.texel == buffer.dtype[0] or is_normalised(resource, buffer.dtype)
    if resource.texel and (not same_numbers or resource.format not in ("", texels)):
        expected = resource.format or {"f": "float", "i": "signed", "u": "unsigned"}.get(resource.texel)
        return f"has {expected} texels, but the manifest's '{buffer.name}' has {texels}"
    return ""
