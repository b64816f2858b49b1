"""A plan is all that is needed to run one benchmark on one pool, as plain data."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from vkfarm.model.fields import BufferField
from vkfarm.model.record import Record, digest

DType = Literal["f16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
Descriptor = Literal[
    "storage_buffer",
    "uniform_buffer",
    "storage_texel_buffer",
    "uniform_texel_buffer",
    "storage_image",
    "sampled_image",
    "combined_image_sampler",
    "sampler",
]
_Behaviour = Annotated[int, Field(ge=0, le=3)]
Robustness = tuple[_Behaviour, _Behaviour, _Behaviour]
"""A pipeline's own robustness for storage buffers, uniform buffers and images, in Vulkan's numbers."""
Scalar = bool | int | float | str

TOLERANCES = {"f8e5m2": 1.0, "f8e4m3": 0.5, "bf16": 3e-2, "f16": 4e-3, "f32": 5e-5, "f64": 1e-12}
"""Two right kernels differ by less than this share of an element's scale.

For f32 that is some thirty times the rounding of a sum of 4096 terms, and a 300th of one such term.
"""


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


class FileRange(Record):
    """A run of bytes in a file on the machine that runs the plan."""

    path: str
    offset: int
    size: int


class Extent(Record):
    """The `size` bytes at the offset `at` of a buffer. They come from a file, and a shorter source is repeated."""

    at: int
    size: int
    source: FileRange

    @property
    def end(self) -> int:
        return self.at + self.size

    def between(self, start: int, end: int) -> list["Extent"]:
        """Return the extents that give the same bytes to this part of it."""
        skipped = (start - self.at) % self.source.size
        size = min(end - start, self.source.size - skipped) if skipped else end - start
        source = FileRange(
            path=self.source.path, offset=self.source.offset + skipped, size=min(size, self.source.size - skipped)
        )
        rest = self.between(start + size, end) if start + size < end else []
        return [Extent(at=start, size=size, source=source), *rest]


class Location(Record):
    """A place in one of the plan's buffers. The offset is in bytes."""

    buffer: str
    offset: int = 0


class Expectation(Record):
    """What a range of a plan's buffer should hold once the plan has run."""

    buffer: str
    extents: tuple[Extent, ...]
    """They follow one another."""
    scalar: str = ""
    """The type of the numbers in it, where that is known."""


class Buffer(Record):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    """The shape is row-major. An image's is (height, width, channels) or (depth, height, width, channels)."""
    kind: Literal["storage", "uniform", "image", "host", "shared"] = "storage"
    """A `host` buffer never reaches the device: it feeds references and other buffers' `value`.

    The plans that are timed together use one copy of a `shared` buffer, which lasts from one replicate to the next.
    """
    role: Literal["input", "output", "scratch"] = "input"
    zeroed: bool = False
    """Whether it is cleared, in timed work, before every repeat. Other outputs without contents start poisoned."""
    range: tuple[float, float] | None = None
    """The range of its random contents. An output that has one is updated in place."""
    value: str | None = None
    """An array expression over earlier buffers, in place of random contents."""
    content: str | None = None
    """Exact bytes in hexadecimal, in place of random contents."""
    stored: tuple[Extent, ...] | None = None
    """Contents that the engine reads from files, with zeros between. A scratch buffer gets them for each repeat."""
    format: str | None = None
    """An image's format by Vulkan's name, such as `R8G8B8A8_UNORM`. By default it follows `dtype` and the channels."""
    addresses: tuple[tuple[int, Location], ...] = ()
    """The engine writes each location's device address into the contents, at the offset that goes with it."""
    encoding: str | None = None
    """Its numbers are only those that this encoding, such as `bf16` or `q4_K`, can hold, and are stored in it."""
    parts: tuple[BufferField, ...] = ()
    """A container's contents are these earlier host buffers, in these places. The check sees them and not it."""
    unordered: bool = False
    """Whether the rows of this output are sorted before they are compared."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * item_size(self.dtype)

    @property
    def has_contents(self) -> bool:
        """Return whether the plan says what the buffer starts with."""
        return (self.range, self.value, self.content, self.stored) != (None, None, None, None)

    @property
    def is_updated_in_place(self) -> bool:
        return self.has_contents if self.role == "output" else self.role == "scratch" and self.stored is not None


def output_tolerance(buffers: Iterable[Buffer]) -> float:
    """Return the tolerance of the least precise type among the outputs."""
    return max(
        (TOLERANCES.get(buffer.encoding or buffer.dtype, 0.0) for buffer in buffers if buffer.role == "output"),
        default=0.0,
    )


class Sampler(Record):
    """How an image is sampled, in Vulkan's numbers. By default it takes the nearest texel, clamped to the edge."""

    filters: tuple[int, int] = (0, 0)
    """For magnifying and for minifying."""
    address_modes: tuple[int, int, int] = (2, 2, 2)
    border: int = 0
    unnormalised: bool = False


class Binding(Record):
    """One descriptor. Several may name one buffer, and their ranges may overlap."""

    binding: int
    buffer: str
    """It is empty for a sampler that stands alone."""
    descriptor: Descriptor = "storage_buffer"
    set: int = 0
    element: int = 0
    """Its index in an array of descriptors."""
    offset: int = 0
    size: int | None = None
    """By default the range runs to the end of the buffer."""
    format: str | None = None
    """A texel buffer needs one, by Vulkan's name, such as `R32_SFLOAT`."""
    sampler: Sampler | None = None


class Pass(Record):
    """One dispatch."""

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
    entry: str = "main"
    indirect: Location | None = None
    """Where the device reads the grid from, in place of `groups`."""
    addresses: tuple[tuple[int, Location], ...] = ()
    """The engine writes each location's device address into the push constants, at the offset that goes with it."""
    waits: bool = True
    """Whether a barrier parts it from the pass before. Repeats are always parted."""
    varying_subgroups: bool = False
    robustness: Robustness | None = None
    flags: int = 0
    """Vulkan's flags for creating the pipeline."""

    @property
    def buffers(self) -> set[str]:
        """Return the names of all the buffers that it can reach."""
        places = [*self.bindings, *(location for _, location in self.addresses), self.indirect]
        return {place.buffer for place in places if place and place.buffer}


class Copy(Record):
    """A timed copy between buffers, which comes before the pass with the index `before`, or after the last."""

    before: int
    source: Location
    target: Location
    regions: tuple[tuple[int, int, int], ...]
    """Each has an offset from the source, an offset from the target, and a size."""


class Fill(Record):
    """A timed fill of a range with one 32-bit word, placed like a copy."""

    before: int
    target: Location
    size: int
    word: int = 0


Transfer = Copy | Fill


class Check(Record):
    references: dict[str, str] = {}
    """An array expression for each output that has one. The others are checked against base's output."""
    tolerance: float | None = None
    """The error allowed, as a share of |expected| + rms(expected). By default each element has its own."""
    nmse: float | None = None
    """The normalised mean squared error allowed. Without a tolerance, no element is then judged alone."""
    external: bool = False
    """Whoever made the plan has checked it and read its compiler's statistics, as is done for a replay."""

    @property
    def is_stated(self) -> bool:
        """Return whether the manifest says what error is allowed."""
        return self.tolerance is not None or self.nmse is not None

    def with_references(self, references: Mapping[str, str]) -> "Check":
        return self.model_copy(update={"references": dict(sorted(references.items()))})


class Plan(Record):
    buffers: tuple[Buffer, ...]
    passes: tuple[Pass, ...]
    check: Check = Check()
    values: dict[str, StoredScalar] = {}
    """The scalars that the references and the buffers' values name, and no others."""
    api_version: tuple[int, int] = (1, 1)
    """The lowest Vulkan version that accepts the modules, or the one that the manifest declares."""
    features: tuple[str, ...] = ()
    """The features to enable, sorted: what the modules need, what the manifest asks for, `robustBufferAccess`.

    A recorded plan gives each as `TYPE:INDEX`, the type of its structure and its index there, which needs no name.
    """
    extensions: tuple[str, ...] = ()
    cache: Literal["warm", "cold"] = "warm"
    restored: bool = False
    """Whether every output and scratch buffer starts each repeat afresh. The check sets it where it finds state."""
    transfers: tuple[Transfer, ...] = ()
    queue_family: int | None = None
    """By default the device's own choice, which is one that does not draw where it has one."""

    @property
    def is_stateful(self) -> bool:
        """Return whether the timed passes, repeated by themselves, would meet other data than they were checked on.

        That is so where an output is updated in place, or an untimed pass may fill a buffer that each repeat clears.
        """
        last_timed = max((place for place, step in enumerate(self.passes) if step.timed), default=0)
        prepared = {name for step in self.passes[:last_timed] if not step.timed for name in step.buffers}
        consumed = (buffer.name in prepared if buffer.zeroed else buffer.is_updated_in_place for buffer in self.buffers)
        return self.restored or any(consumed)

    @property
    def repeats_singly(self) -> bool:
        """Return whether untimed work comes before every repeat, so that each needs timestamps of its own."""
        return self.cache == "cold" or self.is_stateful

    @property
    def outputs(self) -> list[Buffer]:
        """Return the buffers that are checked."""
        return [buffer for buffer in self.buffers if buffer.role == "output" and not buffer.parts]

    @property
    def addressed(self) -> set[str]:
        """Return the names of the buffers whose device addresses it needs."""
        holders: tuple[Buffer | Pass, ...] = (*self.buffers, *self.passes)
        return {location.buffer for holder in holders for _, location in holder.addresses}

    @property
    def timed_passes(self) -> int:
        return sum(dispatch.timed for dispatch in self.passes)

    @property
    def digest(self) -> str:
        """Return a digest that equal plans share, whatever the order of their keys, and after a stay in Postgres."""
        return digest(json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True).encode())
