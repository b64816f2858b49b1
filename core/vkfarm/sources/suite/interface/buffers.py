"""A plan's buffers are completed here with what only its shaders know of them."""

import math
from collections.abc import Sequence

from vkfarm.errors import BenchmarkError
from vkfarm.manifest.expressions import Scope
from vkfarm.manifest.schema import BufferTable
from vkfarm.manifest.slots import Slot
from vkfarm.model.plan import Binding, Buffer, Check, Location
from vkfarm.shaders.modules import Module
from vkfarm.sources.suite.interface.bindings import BoundBuffers, bind, is_normalised, vulkan_format
from vkfarm.sources.suite.interface.constants import encode_block
from vkfarm.sources.suite.interface.element_types import check_declarations
from vkfarm.sources.suite.interface.packing import Packed, pack_array, pack_struct, sorted_references
from vkfarm.sources.suite.layout import Layout
from vkfarm.spirv.reflect import ShaderResource


class PlanBuffers:
    """Every pass is bound first, then the buffers are laid out, and then each pass fills in its blocks.

    The keys are the manifest's names. Base's check and packing may give the buffers others.
    """

    def __init__(self, tables: Sequence[BufferTable], layout: Layout, *, names_first: bool) -> None:
        self._tables, self._names_first, self._check = tables, names_first, layout.check
        self._described = {table.name: buffer for table, buffer in zip(tables, layout.buffers, strict=True)}
        self._structs: dict[str, dict[str, Buffer]] = {}
        self.on_device: dict[str, Buffer] = {}
        """These are the buffers as shaders get them, in which a struct's members are one."""
        for table in tables:
            buffer = self._described[table.name]
            if table.member:
                self._structs.setdefault(table.whole, {})[table.member] = buffer
                buffer = Buffer(name=table.whole, dtype="u8", shape=(1,))
            self.on_device[table.whole] = buffer
        self._declared: dict[str, list[ShaderResource]] = {}
        self._parts: dict[str, tuple[Buffer, ...]] = {}
        self._renamed: dict[str, str] = {}

    def bind(self, module: Module, slots: Sequence[Slot]) -> BoundBuffers:
        texels = [table.name for table in self._tables if table.kind == "texel"]
        bound = bind(module, slots, self.on_device, texels, self._names_first)
        for name, resources in bound.declared.items():
            self._declared.setdefault(name, []).extend(resources)
        return bound

    def lay_out(self) -> None:
        references = dict(self._check.references)
        for name, table in {table.whole: table for table in self._tables}.items():
            packed = self._packed(table)
            references |= packed.references
            references |= sorted_references(packed.buffers, references)
            self._renamed[self.on_device[name].name] = packed.buffers[-1].name
            self._parts[name], self.on_device[name] = packed.buffers[:-1], packed.buffers[-1]
        self._check = self._check.model_copy(update={"references": references})

    def bindings(self, bound: BoundBuffers) -> tuple[Binding, ...]:
        return tuple(
            binding if name == binding.buffer else binding.model_copy(update={"buffer": name})
            for binding in bound.bindings
            for name in [self._renamed.get(binding.buffer, binding.buffer)]
        )

    def fill_blocks(self, bound: BoundBuffers, scope: Scope) -> None:
        """Encode the `members` of the uniform buffers that a pass declares."""
        for table in self._tables:
            if table.members is None or table.name not in bound.declared:
                continue
            key, earlier = f"buffers.{table.name}.members", self.on_device[table.name]
            block = encode_block(bound.declared[table.name][-1].block, table.members, scope, key, self.on_device)
            if earlier.content and earlier.content != block.content.hex():
                raise BenchmarkError(f"{key}: the passes declare this block differently")
            filled = {"shape": (len(block.content),), "content": block.content.hex(), "addresses": block.addresses}
            self.on_device[table.name] = earlier.model_copy(update=filled)

    def grid(self, name: str) -> Location:
        buffer = self.on_device[name]
        first = (*self._parts[name], buffer)[0]
        if buffer.kind != "storage" or first.dtype not in ("u32", "i32") or buffer.size < 12:
            raise BenchmarkError(f"indirect: '{name}' must be a storage buffer that starts with three u32")
        if first.role == "input" and not first.has_contents:
            raise BenchmarkError(f"indirect: '{name}' would be random; give it a `value`, or let a pass write it")
        return Location(buffer=buffer.name)

    def finished(self) -> tuple[tuple[Buffer, ...], Check]:
        buffers = tuple(buffer for name, last in self.on_device.items() for buffer in (*self._parts[name], last))
        if empty := [buffer.name for buffer in buffers if not math.prod(buffer.shape)]:
            raise BenchmarkError(f"buffers.{empty[0]}: it has `members`, but no shader declares a uniform block for it")
        return buffers, self._check

    def _packed(self, table: BufferTable) -> Packed:
        buffer, resources = self.on_device[table.whole], self._declared.get(table.whole, [])
        if table.member:
            return pack_struct(table.whole, self._structs[table.whole], resources)
        if buffer.kind == "image" and resources and is_normalised(resources[-1], buffer.dtype):
            normalised = vulkan_format(resources[-1], buffer.dtype, buffer.shape[-1])
            return Packed((buffer.model_copy(update={"format": normalised}),))
        if table.reinterpret:
            return pack_array(buffer, [], {})
        check_declarations(buffer, resources)
        return pack_array(buffer, resources, self._check.references)
