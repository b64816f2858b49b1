"""A layout is a benchmark's buffers and the check of its outputs, worked out for one case."""

from collections.abc import Iterable
from dataclasses import dataclass

from vkfarm.manifest.expressions import ExpressionError, Scope
from vkfarm.manifest.schema import BufferTable, Recipe
from vkfarm.manifest.validate import DTYPES, array_names
from vkfarm.model import limits
from vkfarm.model.plan import Buffer, Check, DType, Scalar
from vkfarm.util.text import shortened
from vkfarm.util.units import in_units


@dataclass(frozen=True)
class Layout:
    buffers: tuple[Buffer, ...]
    """A buffer that has `members` is still empty here, since its size and contents depend on the shader."""
    check: Check
    values: dict[str, Scalar]


def scalars_named(buffers: Iterable[Buffer], check: Check) -> list[str]:
    """Return the names in the array expressions that are not buffers."""
    names: set[str] = set()
    own: set[str] = set()
    for buffer in buffers:
        names |= array_names(buffer.value) - own if buffer.value else set()
        own.add(buffer.name)
    return sorted(names.union(*(array_names(reference) - own for reference in check.references.values())))


def layout(recipe: Recipe, scope: Scope) -> Layout:
    buffers = tuple(_buffer(table, scope) for table in recipe.buffers)
    if (size := sum(buffer.size for buffer in buffers)) > limits.BUFFER_BYTES:
        total = in_units(size) if size < limits.INTEGER else "more than 64 bits can count"
        raise ExpressionError(f"buffers: they take {total}; the limit is {in_units(limits.BUFFER_BYTES)}")
    references = recipe.reference
    if isinstance(references, str):
        references = {buffer.name: references for buffer in buffers if buffer.role == "output"}
    check = stated_limits(recipe, scope).with_references(references)
    return Layout(buffers, check, {name: scope.value(name, "reference") for name in scalars_named(buffers, check)})


def stated_limits(recipe: Recipe, scope: Scope) -> Check:
    """Return a check with the errors that the manifest allows, and no references."""
    return Check(tolerance=amount(recipe.tolerance, scope, "tolerance"), nmse=amount(recipe.nmse, scope, "nmse"))


def amount(expression: Scalar | None, scope: Scope, key: str) -> float | None:
    """Return the value of an optional key that cannot be negative."""
    if expression is None:
        return None
    if (value := scope.number(expression, key)) < 0:
        raise scope.error(expression, key, f"{value} is negative")
    return float(value)


def _buffer(table: BufferTable, scope: Scope) -> Buffer:
    if table.dtype is None or table.shape is None:
        return Buffer(name=table.name, dtype="u8", shape=(0,), kind="uniform", content="")
    key = f"buffers.{table.name}"
    dtype = _dtype(table.dtype, scope, f"{key}.dtype")
    shape = tuple(scope.integer(length, f"{key}.shape", 1) for length in table.shape)
    if table.kind in ("image", "texel") and shape[-1] not in (1, 2, 4):
        raise scope.error(table.shape[-1], f"{key}.shape", f"a texel has 1, 2 or 4 channels, not {shape[-1]}")
    return Buffer(
        name=table.name,
        dtype=dtype,
        shape=shape,
        kind="storage" if table.kind == "texel" else table.kind,
        role="output" if table.output else "scratch" if table.scratch else "input",
        zeroed=table.zeroed,
        range=_range(table.range, dtype, scope, f"{key}.range") if table.range else None,
        value=table.value,
    )


def _dtype(expression: str, scope: Scope, key: str) -> DType:
    value = expression if expression in DTYPES else scope.value(expression, key)
    if value not in DTYPES:
        raise scope.error(expression, key, f"{shortened(str(value))!r} is none of the types {', '.join(DTYPES)}")
    return DTYPES[DTYPES.index(value)]


def holds(dtype: DType, low: float, high: float) -> bool:
    bits = int(dtype[1:])
    if dtype[0] == "f":
        return max(-low, high) <= {16: 65504.0, 32: 3.4028234e38}.get(bits, float("inf"))
    lowest = -(1 << bits - 1) if dtype[0] == "i" else 0
    return lowest <= low and high < lowest + (1 << bits) and low == int(low) and high == int(high)


def _range(ends: list[Scalar], dtype: DType, scope: Scope, key: str) -> tuple[float, float]:
    low, high = (scope.number(end, key) for end in ends)
    if low > high or not holds(dtype, low, high):
        raise ExpressionError(f"{key}: [{low}, {high}] is not a range of {dtype}, lowest first")
    return low, high
