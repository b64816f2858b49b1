"""Reflection finds what a shader expects of its caller: descriptors, push constants and specialisation constants."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from vkfarm.model import limits
from vkfarm.model.fields import BufferField
from vkfarm.spirv.binary import Declarations, Decoration, Op, Storage, scalar_size
from vkfarm.spirv.specialisation import constant_values, local_size_ids
from vkfarm.spirv.storage import SLANG_WRAPPERS, storage_fields

_DIMENSIONS = {1: 2, 2: 3}
_TEXEL_BUFFER = 5
_STORAGE_IMAGE = 2
# A manifest can describe these of SPIR-V's image formats, each as a type and a number of channels.
_FORMATS = {1: "f32x4", 2: "f16x4", 3: "f32x1", 6: "f32x2", 7: "f16x2", 9: "f16x1"}
_FORMATS |= {21: "i32x4", 22: "i16x4", 23: "i8x4", 24: "i32x1", 25: "i32x2", 26: "i16x2", 27: "i8x2", 28: "i16x1"}
_FORMATS |= {29: "i8x1", 30: "u32x4", 31: "u16x4", 32: "u8x4", 33: "u32x1", 35: "u32x2", 36: "u16x2", 37: "u8x2"}
_FORMATS |= {38: "u16x1", 39: "u8x1", 40: "u64x1", 41: "i64x1"}
# The shader sees these integers as floats between 0 or -1 and 1.
_FORMATS |= {4: "u8x4", 5: "i8x4", 10: "u16x4", 12: "u16x2", 13: "u8x2", 14: "u16x1", 15: "u8x1", 16: "i16x4"}
_FORMATS |= {17: "i16x2", 18: "i8x2", 19: "i16x1", 20: "i8x1"}


@dataclass(frozen=True)
class Member:
    """A member is one scalar of a block, named like `size[0]` or `conv.stride`."""

    name: str
    scalar: str
    offset: int
    pointee: str = ""
    """A buffer reference points to numbers of this type, or to a struct that starts with them."""


@dataclass(frozen=True)
class Block:
    members: tuple[Member, ...] = ()

    @cached_property
    def size(self) -> int:
        end = max((member.offset + scalar_size(member.scalar) for member in self.members), default=0)
        return end + -end % 4

    @cached_property
    def by_name(self) -> dict[str, list[Member]]:
        """Return the scalars under each name. A vector, an array or a struct has several."""
        groups: dict[str, list[Member]] = {}
        for member in self.members:
            for end, character in enumerate(member.name + "."):
                if character in ".[":
                    groups.setdefault(member.name[:end], []).append(member)
        roots = [name for name in groups if "." not in name and "[" not in name]
        if len(roots) == 1:  # The members of a block's only struct need not be called by its name.
            return {name.removeprefix(f"{roots[0]}."): members for name, members in groups.items()} | groups
        return groups


@dataclass(frozen=True)
class ShaderResource:
    names: tuple[str, ...]
    """A manifest may call it by its variable's name, or else by its block's or its only member's."""
    set: int
    binding: int
    descriptor: str
    """This is one of a plan's descriptor types, or a description of what a plan cannot bind."""
    block: Block = Block()
    dimensions: int = 0
    texel: str = ""
    """The shader sees the texels of an image or a texel buffer as this kind of number: f, i or u."""
    format: str = ""
    fields: tuple[BufferField, ...] = ()
    """This is the layout of a storage buffer."""
    element: str = ""
    """A storage buffer that is an array of structs has the struct's name here."""
    count: int = 1
    """An array of descriptors has this length, which is 0 where the shader leaves it open."""
    used: bool = True
    writable: bool = False

    @property
    def name(self) -> str:
        return (*self.names, "unnamed")[0]

    @property
    def kind(self) -> str:
        """Return the kind of buffer that it takes."""
        return "image" if self.dimensions else "uniform" if self.descriptor == "uniform_buffer" else "storage"


@dataclass(frozen=True)
class SpecConstant:
    names: tuple[str, ...]
    scalar: str
    default: bytes


@dataclass(frozen=True)
class Interface:
    resources: tuple[ShaderResource, ...]
    push_constants: Block
    spec_constants: dict[int, SpecConstant]


def reflect(module: Declarations) -> Interface:
    values = constant_values(module, {})
    resources = []
    push_constants = Block()
    for result_id, (storage, type_id) in module.variables.items():
        if storage == Storage.PUSH_CONSTANT and (result_id in module.used or not push_constants.members):
            push_constants = _block(module, values, type_id)
        elif storage in (Storage.UNIFORM_CONSTANT, Storage.UNIFORM, Storage.STORAGE_BUFFER):
            resources.append(_resource(module, values, result_id))
    return Interface(tuple(resources), push_constants, _spec_constants(module, values))


def slot(module: Declarations, variable: int) -> tuple[int, int]:
    """Return a variable's descriptor set and binding."""
    decorations = module.decorations[variable]
    return decorations.get(Decoration.DESCRIPTOR_SET, 0), decorations.get(Decoration.BINDING, 0)


def _resource(module: Declarations, values: Mapping[int, int], variable: int) -> ShaderResource:
    storage, type_id = module.variables[variable]
    op, operands = module.types.get(type_id, (0, ()))
    count = 1
    if op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
        count, type_id = values[operands[1]] if op == Op.TYPE_ARRAY else 0, operands[0]
        op, operands = module.types.get(type_id, (0, ()))
    if count > limits.DESCRIPTORS:
        raise ValueError(f"an array has more than the limit of {limits.DESCRIPTORS} descriptors")
    members = [(type_id, index) for index in range(len(operands))] if op == Op.TYPE_STRUCT else []
    owners = [variable] if module.names.get(variable) else [type_id, *(members if len(members) == 1 else ())]
    names = tuple(filter(None, map(module.names.get, owners)))
    read_only = [Decoration.NON_WRITABLE in module.decorations[member] for member in members]
    writable = not (Decoration.NON_WRITABLE in module.decorations[variable] or (members and all(read_only)))
    resource = ShaderResource(names, *slot(module, variable), "sampler", count=count, used=variable in module.used)
    if op == Op.TYPE_STRUCT:
        if storage == Storage.STORAGE_BUFFER or Decoration.BUFFER_BLOCK in module.decorations[type_id]:
            fields = storage_fields(module, values, type_id)
            inner = module.types.get(operands[-1], (0, ()))[1] if operands else ()
            element = module.names.get(inner[0], "") if inner and len(fields) > 1 else ""
            return replace(resource, descriptor="storage_buffer", fields=fields, element=element, writable=writable)
        return replace(resource, descriptor="uniform_buffer", block=_block(module, values, type_id))
    if op in (Op.TYPE_IMAGE, Op.TYPE_SAMPLED_IMAGE):
        return _image(module, replace(resource, writable=writable), type_id)
    return resource if op == Op.TYPE_SAMPLER else replace(resource, descriptor="neither a buffer nor an image")


def _image(module: Declarations, resource: ShaderResource, type_id: int) -> ShaderResource:
    op, operands = module.types[type_id]
    texel, dimension, _, arrayed, multisampled, usage, form, *_ = (
        operands if op == Op.TYPE_IMAGE else module.types[operands[0]][1]
    )
    if dimension not in (*_DIMENSIONS, _TEXEL_BUFFER) or arrayed or multisampled:
        return replace(resource, descriptor="an image that is not plain 2D or 3D")
    if form and form not in _FORMATS:
        return replace(resource, descriptor="an image of a packed format")
    stored = usage == _STORAGE_IMAGE
    if dimension == _TEXEL_BUFFER:
        descriptor = "storage_texel_buffer" if stored else "uniform_texel_buffer"
    else:
        descriptor = "storage_image" if stored else "sampled_image" if op == Op.TYPE_IMAGE else "combined_image_sampler"
    return replace(
        resource,
        descriptor=descriptor,
        dimensions=_DIMENSIONS.get(dimension, 0),
        texel=module.scalar(texel)[0],
        format=_FORMATS.get(form, ""),
        writable=resource.writable and stored,
    )


def _block(module: Declarations, values: Mapping[int, int], type_id: int) -> Block:
    def parts(type_id: int, name: str, offset: int, layout: Mapping[int, int], step: int) -> Iterator[Member]:
        """Yield the scalars of a type.

        `layout` has the enclosing member's decorations. `step` is the stride within a matrix's column.
        """
        op, operands = module.types[type_id]
        if op == Op.TYPE_STRUCT and operands:
            for index, inner in enumerate(operands):
                own = module.decorations[type_id, index]
                label = module.names.get((type_id, index)) or f"member{index}"
                if name and len(operands) == 1 and module.names.get(type_id, "").startswith(SLANG_WRAPPERS):
                    label = ""
                yield from parts(inner, f"{name}.{label}".strip("."), offset + own[Decoration.OFFSET], own, 0)
        elif op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX, Op.TYPE_ARRAY):
            count, inner_step = operands[1], 0
            if op == Op.TYPE_ARRAY:
                count, step = values[count], module.decorations[type_id][Decoration.ARRAY_STRIDE]
            elif op == Op.TYPE_VECTOR:
                step = step or scalar_size(module.scalar(operands[0]))
            elif Decoration.ROW_MAJOR in layout:
                step = scalar_size(module.scalar(module.types[operands[0]][1][0]))
                inner_step = layout[Decoration.MATRIX_STRIDE]
            else:
                step = layout[Decoration.MATRIX_STRIDE]
            for index in range(max(count, 1)):
                yield from parts(operands[0], f"{name}[{index}]", offset + index * step, layout, inner_step)
        elif op == Op.TYPE_POINTER:
            fields = storage_fields(module, values, operands[1])
            yield Member(name, "u64", offset, fields[0].scalar if fields else "u32")
        else:
            yield Member(name, module.scalar(type_id), offset)

    block = Block(tuple(islice(parts(type_id, "", 0, {}, 0), limits.BLOCK_MEMBERS + 1)))
    if len(block.members) > limits.BLOCK_MEMBERS or block.size > 16 * limits.BLOCK_MEMBERS:
        raise ValueError(f"a block of constants has more than the limit of {limits.BLOCK_MEMBERS} members")
    return block


def _spec_constants(module: Declarations, values: Mapping[int, int]) -> dict[int, SpecConstant]:
    """Return the specialisation constants by their `constant_id`.

    `local_size_x_id` makes a constant without a name, which may share its id with one that has a name.
    """
    axes = list(zip(local_size_ids(module), ("local_size_x", "local_size_y", "local_size_z"), strict=False))
    sizes = [(module.decorations[result_id].get(Decoration.SPEC_ID), axis) for result_id, axis in axes]
    constants: dict[int, SpecConstant] = {}
    for result_id, (_, type_id, _) in module.constants.items():
        spec_id = module.decorations[result_id].get(Decoration.SPEC_ID)
        name = module.names.get(result_id)
        if spec_id is not None and (name or spec_id not in constants):
            scalar = module.scalar(type_id)
            others = constants[spec_id].names if spec_id in constants else [axis for at, axis in sizes if at == spec_id]
            default = values[result_id].to_bytes(min(scalar_size(scalar), 8), "little")
            constants[spec_id] = SpecConstant((name, *others) if name else tuple(others), scalar, default)
    return dict(sorted(constants.items()))
