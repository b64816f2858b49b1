"""These checks find what is wrong in a manifest without a device or a compiler."""

import keyword
import re
from collections.abc import Collection, Container, Iterable, Iterator
from functools import lru_cache
from typing import get_args

from vkfarm.arrays import syntax
from vkfarm.errors import InputError
from vkfarm.manifest.expressions import DEVICE_NAMES, Scope, parse
from vkfarm.manifest.recipes import case_identity, case_name, for_base, recipes, whole_passes
from vkfarm.manifest.schema import BufferTable, Computed, Kernel, Manifest, Recipe, Table, Typed, Variant
from vkfarm.manifest.slots import Slot, kernel_slots, pass_slots
from vkfarm.model import limits
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Pool
from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.plan import DType
from vkfarm.util.text import shortened, suggestion

DTYPES: tuple[str, ...] = (*get_args(DType), *ENCODINGS)

_SCALAR_KEYS = {"push_constants", "spec_constants", "members", "groups", "subgroup_size", "shape", "range", "values"}
_SCALAR_KEYS |= {"tolerance", "nmse", "flops", "bytes", "when", "constraints", "features", "dtype"}
_BLOCK_KEY = re.compile(r"\.(push_constants|members)[.\[]")
_NO_POOL = Pool(vendor="", name="", driver="", os="")


@lru_cache(maxsize=4096)
def array_names(expression: str) -> frozenset[str]:
    return frozenset(syntax.names(expression))


def is_type_name(text: str, scalars: Container[str]) -> bool:
    """Return whether a `dtype` is a type. A scalar hides an encoding's name, which manifests have been free to use."""
    return text in DTYPES and not (text in ENCODINGS and text in scalars)


def validate(manifest: Manifest) -> None:
    _check_kernels(manifest)
    if (before := for_base(manifest)) is not manifest:
        try:
            _check_kernels(before)
        except InputError as error:
            raise InputError(f"{error} (with the keys of `base`)") from None


def _check_kernels(manifest: Manifest) -> None:
    count = sum(
        (len(kernel.variants) + 1) * max(len(kernel.cases), len(kernel.software_cases or ()))
        for kernel in manifest.kernels.values()
    )
    if count > limits.BENCHMARKS:
        raise InputError(f"{count} benchmarks are more than the limit of {limits.BENCHMARKS}")
    for name, kernel in manifest.kernels.items():
        key = f"kernels.{name}"
        names = _scalar_names(kernel)
        _check_cases(kernel, key)
        _check_variant_names(kernel, key)
        buffers = {buffer.whole for recipe in (kernel, *kernel.variants.values()) for buffer in recipe.buffers}
        for place, expression in _expressions(kernel, key, scalar=False):
            if not (expression in buffers and _BLOCK_KEY.search(place)):  # That is the buffer's address.
                _check_expression(expression, place, names)
        for variant, recipe in recipes(kernel).items():
            own = kernel.variants.get(variant)
            _check_passes(recipe, f"{key}.variants.{variant}" if own else key)
            _check_buffers(recipe, _owner(key, variant, own, "buffers"), names)
            _check_references(recipe, _owner(key, variant, own, "reference"), names)


def _owner(key: str, name: str, variant: Variant | None, field: str) -> str:
    """Return the key that gave a variant this field."""
    return f"{key}.variants.{name}.{field}" if variant and field in variant.model_fields_set else f"{key}.{field}"


def _scalar_names(kernel: Kernel) -> set[str]:
    names = {*DEVICE_NAMES, "has", *(name for table in kernel.tune_tables for name in table.parameters)}
    names.update(*kernel.all_cases)
    tables: list[Kernel | Variant] = [kernel, *kernel.variants.values()]
    for recipe in tables:
        names.update(
            recipe.parameters, recipe.values, recipe.defines, *(dispatch.defines for dispatch in recipe.passes)
        )
        for override in recipe.overrides:
            names.update(override.parameters, override.defines)
    return names


def _expressions(item: object, key: str, scalar: bool) -> Iterator[tuple[str, str]]:
    """Yield every scalar expression under a table, with its key."""
    if isinstance(item, Computed | Typed):
        yield from _expressions(item.value, key, scalar=True)
    elif isinstance(item, Table):
        for field in sorted(item.model_fields_set - {"cases", "software_cases", "shortlist_cases", "base"}):
            yield from _expressions(getattr(item, field), f"{key}.{field}", field in _SCALAR_KEYS)
    elif isinstance(item, dict):
        for name, value in item.items():
            yield from _expressions(value, f"{key}.{shortened(name)}", scalar)
    elif isinstance(item, list):
        for index, value in enumerate(item):
            yield from _expressions(value, f"{key}[{index}]", scalar)
    elif scalar and isinstance(item, str) and not (item in DTYPES and key.endswith(".dtype")):
        yield key, item


def _check_expression(expression: str, key: str, names: set[str]) -> None:
    try:
        used = parse(expression).names
    except InputError as error:
        hint = '; to take the grid from a buffer, write indirect = "BUFFER"' * (".groups[" in key and "[" in expression)
        raise InputError(f"{key}: {error}{hint}") from None
    if key.endswith(".dtype") and expression.isidentifier() and expression not in names:
        hint = suggestion(expression, DTYPES) or f" {', '.join(DTYPES)}"
        raise InputError(f"{key}: '{expression}' is no parameter, and none of the types{hint}")
    _check_known(used, names, key, "name")
    if not used:
        Scope({}, {}, _NO_POOL).value(expression, key)


def _check_known(used: Iterable[str], known: Collection[str], key: str, noun: str) -> None:
    for name in sorted(used):
        if name not in known:
            raise InputError(f"{key}: unknown {noun} '{name}'{suggestion(name, known)}")


def _check_cases(kernel: Kernel, key: str) -> None:
    lists = {"cases": kernel.cases, "software_cases": kernel.software_cases or [], "rule.cases": kernel.rule.cases}
    lists["rule.shortlist_cases"] = kernel.rule.shortlist_cases
    for field, cases in lists.items():
        seen = set()
        for index, case in enumerate(cases):
            if (identity := case_identity(case)) in seen:
                raise InputError(f"{key}.{field}[{index}]: the case {case_name(case)} is there twice")
            seen.add(identity)


def _check_variant_names(kernel: Kernel, key: str) -> None:
    if DEFAULT in kernel.variants:
        raise InputError(f"{key}.variants.{DEFAULT}: this name is kept for the variant that the suite selects")
    named = {"default": kernel.default}
    for index, table in enumerate(kernel.tune_tables):
        field = f"tune[{index}].variant" if isinstance(kernel.tune, list) else "tune.variant"
        if not table.variant and kernel.variants and len(kernel.tune_tables) > 1:
            raise InputError(f"{key}.{field}: each of several `tune` tables must name its variant")
        named[field] = table.variant
    named |= {f"overrides[{index}].variant": override.variant for index, override in enumerate(kernel.overrides)}
    for field, name in named.items():
        _check_known([name] if name else [], kernel.variants, f"{key}.{field}", "variant")


def _check_passes(recipe: Recipe, key: str) -> None:
    bound = [buffer.whole for buffer in recipe.buffers if buffer.kind != "host"]
    for index, dispatch in enumerate(whole_passes(recipe)):
        place = f"{key}.passes[{index}]" if len(recipe.passes) > 1 or dispatch.bindings else key
        if bool(dispatch.shader) == bool(dispatch.spirv):
            raise InputError(f"{place}: give either `shader` or `spirv`")
        if not dispatch.groups and not dispatch.indirect:
            raise InputError(f"{place}.groups: this key is missing")
        if dispatch.groups and dispatch.indirect:
            raise InputError(f"{place}: give either `groups` or `indirect`")
        _check_known([dispatch.indirect] if dispatch.indirect else [], bound, f"{place}.indirect", "buffer")
        _check_known(
            (slot.buffer for slot in pass_slots(dispatch.bindings or ())), bound, f"{place}.bindings", "buffer"
        )
    if not any(dispatch.timed for dispatch in recipe.passes):
        raise InputError(f"{key}.passes: at least one must be timed")
    for name, define in recipe.defines.items():
        if isinstance(define, int | float) and (name in recipe.parameters or name in recipe.values):
            raise InputError(
                f"{key}.defines.{name}: a parameter or value has this name too, so the shader and the expressions"
                f' could disagree; write {name} = {{ value = "{name}" }}'
            )


def _check_buffers(recipe: Recipe, key: str, names: set[str]) -> None:
    if not recipe.buffers:
        raise InputError(f"{key}: this key is missing")
    earlier: set[str] = set()
    for index, buffer in enumerate(recipe.buffers):
        if cause := _buffer_error(buffer, earlier) or _member_error(buffer, recipe.buffers[:index]):
            raise InputError(f"{key}[{index}] ({buffer.name}): {cause}")
        if buffer.indexes:
            _check_known(
                [buffer.indexes], [other.name for other in recipe.buffers], f"{key}[{index}].indexes", "buffer"
            )
        if buffer.value is not None:
            _check_array(buffer.value, f"{key}[{index}].value", names | earlier)
        earlier.add(buffer.name)
    owners: dict[Slot, str] = {}
    for slot in kernel_slots(recipe.buffers):
        if (owner := owners.setdefault(slot._replace(buffer="", stated=True), slot.buffer)) != slot.buffer:
            raise InputError(f"{key}: '{owner}' and '{slot.buffer}' both have binding {slot.binding}")


def _buffer_error(buffer: BufferTable, earlier: set[str]) -> str:
    contents = [key for key in ("range", "value", "members", "indexes") if getattr(buffer, key) is not None]
    contents += ["zeroed"] * buffer.zeroed
    sized = [buffer.dtype is not None, buffer.shape is not None]
    rules = {
        "an earlier buffer has this name": buffer.name in earlier,
        "expressions cannot use this word as a name": any(map(keyword.iskeyword, buffer.name.split("."))),
        "`unordered` and `partial` describe an output": (buffer.unordered or buffer.partial) and not buffer.output,
        "it cannot be both `output` and `scratch`": buffer.output and buffer.scratch,
        f"`{'` and `'.join(contents)}` each give its contents; keep one": len(contents) > 1,
        '`members` needs kind = "uniform"': buffer.members is not None and buffer.kind != "uniform",
        "`members` takes the place of `dtype` and `shape`": buffer.members is not None and any(sized),
        "it needs `dtype` and `shape`": buffer.members is None and not all(sized),
        f"a shader cannot write to a {buffer.kind} buffer": buffer.kind in ("host", "uniform")
        and (buffer.output or buffer.scratch),
        "a host buffer has no binding": buffer.kind == "host" and buffer.binding is not None,
        "an image's shape is [height, width, channels] or [depth, height, width, channels]": buffer.kind == "image"
        and len(buffer.shape or ()) not in (3, 4),
    }
    return next((cause for cause, broken in rules.items() if broken), "")


def _member_error(buffer: BufferTable, earlier: list[BufferTable]) -> str:
    siblings = [other for other in earlier if other.whole == buffer.whole]
    rules = {
        "only a storage buffer has members with dots": buffer.member and buffer.kind != "storage",
        f"'{buffer.whole}' is described both whole and by its members": siblings
        and not (buffer.member and siblings[0].member),
        f"the members of '{buffer.whole}' must follow each other": siblings and earlier[-1] is not siblings[-1],
        "only the first member has `binding` and `set`": siblings and (buffer.binding, buffer.set) != (None, None),
    }
    return next((cause for cause, broken in rules.items() if broken), "")


def _check_references(recipe: Recipe, key: str, names: set[str]) -> None:
    buffers = {buffer.name for buffer in recipe.buffers}
    outputs = [buffer.name for buffer in recipe.buffers if buffer.output]
    if isinstance(recipe.reference, str):
        if len(outputs) > 1:
            raise InputError(f'{key}: with several outputs, write a table: {{ {outputs[0]} = "..." }}')
        _check_array(recipe.reference, key, names | buffers)
        return
    _check_known(recipe.reference, outputs, key, "output")
    for output, expression in recipe.reference.items():
        _check_array(expression, f"{key}.{output}", names | buffers)


def _check_array(expression: str, key: str, names: set[str]) -> None:
    try:
        used = array_names(expression)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    for name in sorted(used - names):
        if "." in name and name.partition(".")[0] in names:
            raise InputError(f"{key}: {syntax.no_attributes(name.partition('.')[2], expression)}")
    _check_known(used, names, key, "name")
