"""A plan: all that is needed to run one benchmark on one pool, as plain data."""

import math
from typing import Literal

from vkfarm.record import Record, digest

DType = Literal["f16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
Descriptor = Literal["storage_buffer", "uniform_buffer", "storage_image", "sampled_image", "combined_image_sampler"]
Scalar = bool | int | float | str


def item_size(dtype: DType) -> int:
    return int(dtype[1:]) // 8


def numpy_type(dtype: DType) -> str:
    """The type as NumPy spells it."""
    return f"<{dtype[0]}{item_size(dtype)}"


class Buffer(Record):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    """Row-major. An image's is (height, width, channels) or (depth, height, width, channels)."""
    kind: Literal["storage", "uniform", "image", "host"] = "storage"
    """A `host` buffer never reaches the device: it feeds references and other buffers' `value`."""
    role: Literal["input", "output", "scratch"] = "input"
    zeroed: bool = False
    """Cleared before every repeat, and that is timed. Other outputs start poisoned, unless they have contents."""
    range: tuple[float, float] | None = None
    """Of random contents. An output that has one is updated in place."""
    value: str | None = None
    """An array expression over earlier buffers, in place of random contents."""
    content: str | None = None
    """Exact bytes in hexadecimal, in place of random contents."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * item_size(self.dtype)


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
    """Untimed passes run when outputs are made, and once before timing starts."""


class Check(Record):
    references: dict[str, str] = {}
    """An array expression for each output that has one. The others are checked against base's output."""
    tolerance: float | None = None
    """The error allowed, as a share of |expected| + rms(expected). By default it follows the data types."""


class Plan(Record):
    buffers: tuple[Buffer, ...]
    passes: tuple[Pass, ...]
    check: Check = Check()
    values: dict[str, Scalar] = {}
    """The scalars that the references and the buffers' values name, and no others."""
    api_version: tuple[int, int] = (1, 1)
    """The lowest that accepts the modules."""
    features: tuple[str, ...] = ()
    """Those to enable, sorted: what the modules need, what the manifest asks for, `robustBufferAccess`."""
    extensions: tuple[str, ...] = ()
    cache: Literal["warm", "cold"] = "warm"

    @property
    def digest(self) -> str:
        return digest(self.model_dump_json(exclude_defaults=True).encode())
