"""A first manifest entry for a shader is written here, from what its module declares."""

import json
import keyword
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence

from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.fields import BufferField
from vkfarm.shaders.modules import Build, Module
from vkfarm.spirv.dataflow import Use, buffer_uses
from vkfarm.spirv.reflect import Block, Member, ShaderResource, SpecConstant

MARK = "FILL IN"
"""This starts each comment on what only the author knows."""
_SPEC_FLOATS = {"f16": "<e", "f32": "<f", "f64": "<d"}
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_WORKGROUP = 64


def draft(name: str, build: Build, module: Module) -> str:
    """Return a kernel's table. It guesses that the kernel has one invocation for each of N elements."""
    specs = module.interface.spec_constants.values()
    local = [*module.footprint(()).local_size, 1, 1, 1][:3]
    open_size = local[0] == 1 and any("local_size_x" in constant.names for constant in specs)
    local[0] = _WORKGROUP if open_size else local[0]
    resources = _distinct(module)
    is_planar = any(resource.dimensions for resource in resources)
    groups = [f"ceil(N / {size})" for size in local[:2]] if is_planar else [f"ceil(N / {math.prod(local)})"]
    spec_constants = {
        _spec_name(spec_id, constant): local[0] if "local_size_x" in constant.names else _spec_default(constant)
        for spec_id, constant in module.interface.spec_constants.items()
    }
    push_constants = _constants(module.interface.push_constants) if module.uses_push_constants else ""
    lines = [
        f"[kernels.{_key(name)}]",
        *_source_lines(build),
        "buffers = [",
        *(f"  {line}" for line in _buffer_lines(resources, module)),
        *(f"  {line}" for line in _addressed_lines(resources, module)),
        f"]  # {MARK}: the shapes",
        f"push_constants = {push_constants}  # {MARK}: their values" if push_constants else "",
        f"spec_constants = {_table(spec_constants)}" if spec_constants else "",
        f"groups = {_toml(groups)}  # {MARK}: the grid; a workgroup is {' x '.join(map(str, local))}",
        f'# reference = "EXPRESSION"  # {MARK}: what it computes; until then, head is checked against base\'s output',
        f"cases = [{{ N = {256 if is_planar else 65536} }}]  # {MARK}: the sizes that matter to you",
    ]
    return "\n".join(filter(None, lines)) + "\n"


def _source_lines(build: Build) -> Iterator[str]:
    settings = build.settings
    yield f"{'spirv' if build.ready_made else 'shader'} = {_toml(build.path)}"
    yield f"entry = {_toml(settings.entry)}" if settings.entry else ""
    yield f"target = {_toml(settings.target)}" if settings.target != "vulkan1.1" else ""
    yield f"include = {_toml(list(build.folders))}" if build.folders else ""
    defines = {name: text for name, _, text in (define.partition("=") for define in settings.defines)}
    values = {name: int(text) if re.fullmatch(r"0|[1-9]\d{0,8}", text) else text for name, text in defines.items()}
    yield f"defines = {_table(values)}" if values else ""


def _distinct(module: Module) -> list[ShaderResource]:
    """Return one declaration for each binding that needs a buffer, in order. Of several, one of blocks says most."""
    by_place: dict[tuple[int, int], ShaderResource] = {}
    for resource in sorted(module.interface.resources, key=lambda other: (not other.used, not _blocks(other))):
        if resource.descriptor != "sampler" and (resource.set, resource.binding) in module.used_slots:
            by_place.setdefault((resource.set, resource.binding), resource)
    return [by_place[place] for place in sorted(by_place)]


def _blocks(resource: ShaderResource) -> str:
    name = re.sub(r"^block_|_packed\d+$", "", resource.element)
    return name if name in ENCODINGS else ""


def _buffer_lines(resources: Sequence[ShaderResource], module: Module) -> Iterator[str]:
    uses = buffer_uses(module.code)
    names = [resource.names[-1] if resource.names else "" for resource in resources]
    usable = [_IDENTIFIER.fullmatch(name) and not keyword.iskeyword(name) and name != "N" for name in names]
    by_name = all(usable) and len(set(names)) == len(names) and all(other.count == 1 for other in resources)
    for index, resource in enumerate(resources):
        name = names[index] if usable[index] and names.count(names[index]) == 1 else f"buffer{index}"
        found = uses.get((resource.set, resource.binding))
        use = found.use if found else Use.READ | Use.WRITTEN
        for element in range(resource.count or 1):
            suffix, index_text = ("", "") if resource.count == 1 else (str(element), f"[{element}]")
            binding = f'"{resource.binding}{index_text}"' if index_text else resource.binding
            place = "" if by_name else f", binding = {binding}, set = {resource.set}"
            for member, described, scalar in _descriptions(resource):
                role, note = _role(resource, use, scalar)
                yield f'{{ name = "{name}{suffix}{member}", {described}{role}{place} }},{note}'
                place = ""


def _addressed_lines(resources: Sequence[ShaderResource], module: Module) -> Iterator[str]:
    """Yield a buffer for each buffer reference in the constants. If none other is written, the last is the output."""
    blocks = [module.interface.push_constants, *(resource.block for resource in resources)]
    pointers = {_pointed_to(member): member for block in blocks for member in block.members if member.pointee}
    for number, (name, member) in enumerate(pointers.items(), 1):
        is_output = number == len(pointers) and not any(resource.writable for resource in resources)
        keys = f'dtype = "{member.pointee}", shape = ["N"], binding = []' + ", output = true" * is_output
        yield f'{{ name = "{name}", {keys} }},  # {MARK}: whether it is an output'


def _pointed_to(member: Member) -> str:
    return re.sub(r"\W+", "_", member.name).rstrip("_") + "_data"


def _descriptions(resource: ShaderResource) -> Iterator[tuple[str, str, str]]:
    """Yield the end of the name, the keys and the type of each entry that describes the resource."""
    if resource.kind == "uniform":
        yield "", f'kind = "uniform", members = {_constants(resource.block)}', ""
    elif resource.texel:
        dtype, _, channels = (resource.format or f"{resource.texel}32x4").partition("x")
        kind, shape = "image" if resource.dimensions else "texel", ["N"] * (resource.dimensions or 1)
        yield "", f'kind = "{kind}", dtype = "{dtype}", shape = {_toml([*shape, int(channels)])}', dtype
    elif blocks := _blocks(resource):
        yield "", f'dtype = "{blocks}", shape = ["N"]', blocks
    else:
        unknown = BufferField(name="", scalar="u32", offset=0, shape=(0,), strides=(4,))
        for field in resource.fields or [unknown]:
            member = f".{field.name}" if len(resource.fields) > 1 else ""
            lengths = [length or "N" for length in field.shape] or [1]
            yield member, f'dtype = "{field.scalar}", shape = {_toml(lengths)}', field.scalar


def _role(resource: ShaderResource, use: Use, scalar: str) -> tuple[str, str]:
    if resource.kind == "uniform":
        return "", f"  # {MARK}: their values"
    if not resource.writable or Use.WRITTEN not in use:
        indexing = Use.STEERS in use and scalar[0] in "iu" and scalar not in ENCODINGS
        return "", f'  # {MARK}: if these are indices, add indexes = "BUFFER"' if indexing else ""
    if Use.READ not in use:
        return ", output = true", ""
    if all(0 not in field.shape for field in resource.fields) and not resource.dimensions:
        return ", output = true, zeroed = true", f"  # {MARK}: if it is no sum or counter, give a range instead"
    ends = "[0, 100]" if scalar[0] in "iu" else "[-1, 1]"
    return f", output = true, range = {ends}", f"  # {MARK}: it is read too; a sum or counter needs zeroed = true"


def _constants(block: Block) -> str:
    """Return a table for the block, in which a lone integer is taken for the number of elements."""
    lone = sum(member.scalar[0] in "iu" and not member.pointee for member in block.members) == 1
    groups: dict[str, list[object]] = {}
    for member in block.members:
        guess = 1.0 if member.scalar[0] not in "iu" else "N" if lone else 0
        groups.setdefault(re.sub(r"(\[\d+\])+$", "", member.name), []).append(
            _pointed_to(member) if member.pointee else guess
        )
    return _table({name: values if len(values) > 1 else values[0] for name, values in groups.items()})


def _spec_name(spec_id: int, constant: SpecConstant) -> str:
    return (*constant.names, str(spec_id))[0]


def _spec_default(constant: SpecConstant) -> float:
    if constant.scalar in _SPEC_FLOATS:
        value = float(struct.unpack(_SPEC_FLOATS[constant.scalar], constant.default)[0])
        return value if math.isfinite(value) else 0.0
    return int.from_bytes(constant.default, "little", signed=constant.scalar[0] == "i")


def _toml(value: object) -> str:
    """Return a number, a text or a list, which TOML spells as JSON does."""
    return json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _table(values: Mapping[str, object]) -> str:
    return "{ " + ", ".join(f"{_key(name)} = {_toml(value)}" for name, value in values.items()) + " }"
