"""A plan is all that is needed to run one benchmark on one pool, as plain data."""

import json
import math
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, PlainSerializer

from vkfarm.model.record import Record, digest

DType = Literal["f16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
Descriptor = Literal["storage_buffer", "uniform_buffer", "storage_image", "sampled_image", "combined_image_sampler"]
Scalar = bool | int | float | str

TOLERANCES = {"f16": 4e-3, "f32": 5e-5, "f64": 1e-12}
"""The f32 tolerance is some thirty times the rounding of a sum of 4096 terms, and a 300th of one such term."""


def _stored_form(value: Scalar) -> Scalar | list[str]:
    """Wrap a float that storing would change: JSON has no infinity, and jsonb makes 1e30 an integer and -0.0 zero."""
    awkward = isinstance(value, float) and (not abs(value) < 1e15 or repr(value) == "-0.0")
    return [repr(value)] if awkward else value


StoredScalar = Annotated[
    Scalar,
    PlainSerializer(_stored_form, when_used="json"),
    BeforeValidator(lambda value: float(str(*value)) if isinstance(value, list) and len(value) == 1 else value),
]


def item_size(dtype: DType) -> int:
    return int(dtype[1:]) // 8


def numpy_type(dtype: DType) -> str:
    """Return the type as NumPy spells it."""
    return f"<{dtype[0]}{item_size(dtype)}"


class Buffer(Record):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    """The shape is row-major. An image's is (height, width, channels) or (depth, height, width, channels)."""
    kind: Literal["storage", "uniform", "image", "host"] = "storage"
    """A `host` buffer never reaches the device: it feeds references and other buffers' `value`."""
    role: Literal["input", "output", "scratch"] = "input"
    zeroed: bool = False
    """Whether it is cleared, in timed work, before every repeat. Other outputs without contents start poisoned."""
    range: tuple[float, float] | None = None
    """The range of its random contents. An output that has one is updated in place."""
    value: str | None = None
    """An array expression over earlier buffers, in place of random contents."""
    content: str | None = None
    """Exact bytes in hexadecimal, in place of random contents."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * item_size(self.dtype)

    @property
    def has_contents(self) -> bool:
        """Return whether the manifest gives its contents."""
        return (self.range, self.value, self.content) != (None, None, None)


def default_tolerance(buffers: Iterable[Buffer]) -> float:
    """Return the tolerance of the least precise type among the inputs and outputs."""
    return max((TOLERANCES.get(buffer.dtype, 0.0) for buffer in buffers if buffer.role != "scratch"), default=0.0)


class Binding(Record):
    binding: int
    buffer: str
    descriptor: Descriptor = "storage_buffer"


class Pass(Record):
    """One dispatch of the entry point `main`. All bindings are in set 0."""

    spirv: str
    """The module's digest."""
    bindings: tuple[Binding, ...]
    groups: tuple[int, int, int]
    spec_constants: tuple[tuple[int, str], ...] = ()
    """Constant ids with their bytes in hexadecimal, in the order of the ids. The shader's defaults are filled in."""
    push_constants: str = ""
    """The whole block in hexadecimal."""
    subgroup_size: int | None = None
    full_subgroups: bool = False
    timed: bool = True
    """Untimed passes run when outputs are made, and once before timing starts; or each time, in a stateful plan."""


class Check(Record):
    references: dict[str, str] = {}
    """An array expression for each output that has one. The others are checked against base's output."""
    tolerance: float | None = None
    """The error allowed, as a share of |expected| + rms(expected). By default it follows the data types."""


class Plan(Record):
    buffers: tuple[Buffer, ...]
    passes: tuple[Pass, ...]
    check: Check = Check()
    values: dict[str, StoredScalar] = {}
    """The scalars that the references and the buffers' values name, and no others."""
    api_version: tuple[int, int] = (1, 1)
    """The lowest Vulkan version that accepts the modules, or the one that the manifest declares."""
    features: tuple[str, ...] = ()
    """The features to enable, sorted: what the modules need, what the manifest asks for, `robustBufferAccess`."""
    extensions: tuple[str, ...] = ()
    cache: Literal["warm", "cold"] = "warm"

    @property
    def is_stateful(self) -> bool:
        """Return whether the timed passes, repeated by themselves, would meet other data than they were checked on.

        That is so where an output is updated in place, or an untimed pass may fill a buffer that each repeat clears.
        """
        last_timed = max((place for place, dispatch in enumerate(self.passes) if dispatch.timed), default=0)
        prepared = {
            binding.buffer
            for dispatch in self.passes[:last_timed]
            if not dispatch.timed
            for binding in dispatch.bindings
        }
        return any(
            buffer.name in prepared if buffer.zeroed else buffer.role == "output" and buffer.has_contents
            for buffer in self.buffers
        )

    @property
    def repeats_singly(self) -> bool:
        """Return whether untimed work comes before every repeat, so that each needs timestamps of its own."""
        return self.cache == "cold" or self.is_stateful

    @property
    def timed_passes(self) -> int:
        return sum(dispatch.timed for dispatch in self.passes)

    @property
    def digest(self) -> str:
        """Return a digest that equal plans share, whatever the order of their keys, and after a stay in Postgres."""
        return digest(json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True).encode())
