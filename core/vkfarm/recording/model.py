"""What a recording holds: a program's rows, their distinct steps, and where in the file the contents lie."""

import json
import math
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from vkfarm.formats import Row
from vkfarm.model.device import Pool
from vkfarm.model.plan import Descriptor, Robustness, Sampler
from vkfarm.model.record import Record, digest
from vkfarm.recording.texel_formats import TEXEL_FORMATS

MAX_ROWS = 10_000
MAX_STEPS = 4096
"""The limit on the distinct steps of a row, and on the steps of its loop."""
MAX_RANGE = 1 << 36
MAX_PIECES = 64
MIN_PERIOD = 1 << 16
"""Contents that repeat are stored for at least so many bytes."""

Word = Annotated[int, Field(ge=0, lt=1 << 32)]
Size = Annotated[int, Field(ge=0, le=MAX_RANGE)]
Offset = Annotated[int, Field(ge=0, lt=1 << 48)]
Index = Annotated[int, Field(ge=0, lt=1 << 16)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$", max_length=1 << 21)]
Name = Annotated[str, Field(max_length=1000)]

_ROBUSTNESS_FEATURES = {(1000059000, 0), (1000286000, 0), (1000286000, 1), (1000335000, 0), (53, 0)}


class StoredPiece(Record):
    """A stretch of `size` bytes. The file holds the first `stored` of them at `offset`, and the rest repeats those."""

    offset: Offset
    size: Size
    stored: Size
    fingerprint: Word = 0
    """A checksum of its first bytes, which tells ranges of one size apart. A module's covers all of it."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not min(self.size, MIN_PERIOD) <= self.stored <= self.size:
            raise ValueError("contents repeat at an impossible distance")
        return self


class Blob(Record):
    """The contents of one range, as pieces that follow one another."""

    pieces: Annotated[tuple[StoredPiece, ...], Field(min_length=1, max_length=MAX_PIECES)]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def fingerprint(self) -> int:
        return self.pieces[0].fingerprint


class DeviceSettings(Record):
    """What the program created its logical device with, and the queue family that it submitted to."""

    api_version: tuple[Index, Index]
    features: tuple[tuple[Word, Index], ...] = ()
    """Each feature is given by the type of its structure and its index there."""
    extensions: tuple[Name, ...] = ()
    queue_family: Index = 0

    @property
    def traits(self) -> dict[str, str]:
        """Return the settings that change how a kernel runs although it does not ask for them."""
        return {
            "the declared Vulkan version": "{}.{}".format(*self.api_version),
            "the device's robustness": "+".join(map(str, sorted(_ROBUSTNESS_FEATURES & set(self.features)))) or "off",
            "the queue family": str(self.queue_family),
        }


class RecordedPipeline(Record):
    module: str = Field(max_length=64)
    """The digest of the module without its debug names."""
    entry: Name = "main"
    constants: tuple[tuple[Word, Annotated[Hex, Field(max_length=16)]], ...] = ()
    flags: int = Field(default=0, ge=0, lt=1 << 64)
    stage_flags: Word = 0
    subgroup_size: Index | None = None
    robustness: Robustness | None = None


Launch = tuple[RecordedPipeline | None, str, tuple[int, int, int]]
"""A dispatch's pipeline, push constants and grid."""


class ResourceUse(Record):
    """A range of memory, an image or a sampler, as one step uses it."""

    role: Descriptor | Literal["address", "indirect", "source", "target"]
    set: Index = 0
    binding: Index = 0
    """For an address, this is its offset in the push constants."""
    element: Index = 0
    memory: int = Field(default=0, ge=0)
    buffer: int = Field(default=0, ge=0)
    """Buffers are numbered as they are made, which tells a new one from an old one that lay in its place."""
    offset: Offset = 0
    size: Size = 0
    local: bool = True
    """Whether the memory is the device's own."""
    format: Word = 0
    extent: Annotated[tuple[Word, ...], Field(max_length=3)] = ()
    """An image has a height and a width, and perhaps a depth before them."""
    sampler: Sampler | None = None

    @property
    def byte_count(self) -> int:
        return math.prod(self.extent) * TEXEL_FORMATS[self.format].size if self.extent else self.size

    @property
    def resource(self) -> tuple[int, int]:
        """Return a value that is equal for all uses of one buffer or image."""
        return self.memory, self.buffer

    @property
    def is_parameter(self) -> bool:
        return self.role in ("uniform_buffer", "indirect")

    def contains(self, other: "ResourceUse") -> bool:
        ends_within = other.offset + other.byte_count <= self.offset + self.byte_count
        return self.memory == other.memory and self.offset <= other.offset and ends_within

    def overlaps(self, other: "ResourceUse") -> bool:
        starts = max(self.offset, other.offset)
        return self.memory == other.memory and starts < min(use.offset + use.byte_count for use in (self, other))


class SavedRange(Record):
    """The contents of one use before its dispatch, and after it if the dispatch changed them."""

    use: Index
    before: Blob
    after: Blob | None = None
    was_zero: bool = False
    """Whether it held only zeros before."""


class Step(Record):
    """One dispatch, copy or fill."""

    command: Literal["dispatch", "copy", "fill"]
    pipeline: RecordedPipeline | None = None
    push: Annotated[Hex, Field(max_length=8192)] = ""
    """The push constants, with their padding and their addresses set to zero."""
    groups: tuple[Word, Word, Word] = (0, 0, 0)
    uses: Annotated[tuple[ResourceUse, ...], Field(max_length=1024)] = ()
    regions: tuple[tuple[Size, Size, Size], ...] = ()
    word: Word = 0
    parameters: Hex = ""
    """The bytes of the uniform buffers and the indirect arguments, in the order of the uses."""
    settings: Index = 0
    label: Name = ""
    fault: Name = ""
    """Why the step cannot be replayed."""
    saved: tuple[SavedRange, ...] | None = None

    @cached_property
    def shape(self) -> str:
        """Return a digest of all that the step does, wherever its ranges lie and whatever they hold."""
        uses = [use.model_dump(exclude={"memory", "buffer", "offset"}, exclude_defaults=True) for use in self.uses]
        aliases = [
            (index, earlier, use.offset - other.offset)
            for index, use in enumerate(self.uses)
            for earlier, other in enumerate(self.uses[:index])
            if not self.fault and use.overlaps(other)
        ]
        own = self.model_dump(include={"command", "pipeline", "push", "groups", "regions", "word", "fault"})
        return digest(json.dumps([own, uses, aliases]).encode())[:32]

    @property
    def work(self) -> tuple[str, str]:
        """Return what two steps share when they do equal work. Storage contents are no part of it."""
        return self.shape, self.parameters

    @property
    def launch(self) -> Launch:
        """Return what a dispatch keeps whichever rows ran before it. The size of a scratch buffer may not be kept."""
        return self.pipeline, self.push, self.groups

    @property
    def is_dispatch(self) -> bool:
        return self.command == "dispatch"

    @property
    def lacks_contents(self) -> bool:
        return self.is_dispatch and not self.fault and self.saved is None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.fault:
            return self
        roles = [use.role for use in self.uses]
        wanted = {"copy": ["source", "target"], "fill": ["target"]}.get(self.command)
        if roles != wanted if wanted else self.pipeline is None or {"source", "target"} & set(roles):
            raise ValueError(f"a {self.command} has the wrong parts")
        for use in self.uses:
            if (use.extent or "texel" in use.role) and use.format not in TEXEL_FORMATS:
                raise ValueError(f"format {use.format} is unknown")
            if ("image" in use.role) != (len(use.extent) > 1) or bool(use.byte_count) == (use.role == "sampler"):
                raise ValueError(f"a {use.role} has the wrong size")
            if use.role == "address" and use.binding + 8 > len(self.push) // 2:
                raise ValueError("an address lies outside the push constants")
        for source, target, size in self.regions:
            if self.command != "copy" or source + size > self.uses[0].size or target + size > self.uses[1].size:
                raise ValueError("a copy leaves its buffers")
        for saved in self.saved or ():
            sizes = {blob.size for blob in (saved.before, saved.after) if blob}
            if saved.use >= len(self.uses) or sizes != {self.uses[saved.use].byte_count}:
                raise ValueError("saved contents do not fit their range")
        return self


class LoopEntry(Record):
    step: Index
    waits: bool = True
    """Whether a barrier parts it from the step before."""


TransferKind = Literal["filled before its use", "filled after its use", "copied"]


class Arrival(NamedTuple):
    """The transfers of one kind to memory that a dispatch uses. A copy counts only if it comes from such memory too."""

    kind: TransferKind
    size: Offset
    sources: tuple[Word, ...]
    """The spans that the copies come from."""


class DataFlow(Record):
    """What decides a row's output, and is no part of the work of its steps."""

    spans: tuple[tuple[Offset, tuple[Arrival, ...]], ...]
    """The size of each stretch of memory that the dispatches use, with its transfers, in the order of first use."""
    sharing: Hex
    """A digest of which ranges the loop's steps have in common."""


class RecordedRow(Record):
    """The GPU work behind one row of the program's output, or all that no printed row follows."""

    printed: Row | None = None
    steps: Annotated[tuple[Step, ...], Field(max_length=MAX_STEPS)] = ()
    """Each distinct dispatch, and the copies and fills of the loop, in the order in which they first ran."""
    counts: tuple[Annotated[int, Field(gt=0)], ...] = ()
    loop: Annotated[tuple[LoopEntry, ...], Field(max_length=MAX_STEPS)] = ()
    """One repeat of the work that the program timed."""
    repeats: int = Field(default=1, gt=0)
    chained: bool = False
    """Whether each step of the loop always uses the same ranges, so that the steps can share their buffers."""
    waits_between_repeats: bool = True
    flow: DataFlow | None = None
    """It is known only for a loop that keeps its buffers, since a new buffer may lie anywhere."""
    fault: Name = ""

    @property
    def name(self) -> str:
        return self.printed.name if self.printed else ""

    @property
    def was_left_out(self) -> bool:
        """Return whether the program said that it did not try this row."""
        return self.printed is not None and self.printed.state in ("unsupported", "skipped")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.counts) != len(self.steps) or any(entry.step >= len(self.steps) for entry in self.loop):
            raise ValueError("a row's counts or loop do not fit its steps")
        if self.steps and not (self.loop if self.printed else any(step.is_dispatch for step in self.steps)):
            raise ValueError("a row has steps, and nothing to replay")
        return self


class Recording(Record):
    pool: Pool
    command: tuple[str, ...]
    settings: tuple[DeviceSettings, ...]
    modules: dict[str, StoredPiece]
    rows: Annotated[tuple[RecordedRow, ...], Field(min_length=1, max_length=MAX_ROWS)]

    @property
    def steps(self) -> list[Step]:
        return [step for row in self.rows for step in row.steps]

    @property
    def pieces(self) -> list[StoredPiece]:
        ranges = [saved for step in self.steps for saved in step.saved or ()]
        blobs = (blob for saved in ranges for blob in (saved.before, saved.after) if blob)
        return [*self.modules.values(), *(piece for blob in blobs for piece in blob.pieces)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({row.name for row in self.rows}) < len(self.rows):
            raise ValueError("two rows have one name")
        for step in self.steps:
            if step.settings >= len(self.settings) or (step.pipeline and step.pipeline.module not in self.modules):
                raise ValueError("a step names a module or a device that is not there")
        return self
