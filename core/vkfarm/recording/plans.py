"""Builds the plan that replays some of a recording's steps, and says what the program's own run left behind."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from vkfarm.model.plan import (
    Binding,
    Buffer,
    Check,
    Copy,
    Expectation,
    Extent,
    FileRange,
    Fill,
    Location,
    Pass,
    Plan,
    Transfer,
)
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.model import LoopEntry, ResourceUse, Step
from vkfarm.recording.texel_formats import TEXEL_FORMATS

_ALIGNMENT = 256
"""A range keeps its offset modulo this, so that its accesses align as they did in the program."""
_VARYING_SUBGROUPS, _FULL_SUBGROUPS = 0x1, 0x2
_WINDOW_EXTENSIONS = ("swapchain", "present", "display", "hdr_metadata", "full_screen")

Place = tuple[int, int]
"""The index of a step, and that of one of its uses."""


class Excerpt(NamedTuple):
    """Steps of one recording in the order in which to replay them."""

    file: RecordingFile
    steps: Sequence[Step]
    order: Sequence[LoopEntry]
    chained: bool = False
    """Chained steps share the memory that they shared in the program. Otherwise each has buffers of its own."""
    reach: int = 0
    """A range is in the same buffer as one that starts less than this many bytes beyond its end."""

    @property
    def distinct(self) -> list[int]:
        return list(dict.fromkeys(entry.step for entry in self.order))

    @property
    def dispatches(self) -> list[Step]:
        """Return each distinct dispatch once."""
        return [self.steps[index] for index in self.distinct if self.steps[index].is_dispatch]

    @property
    def modules(self) -> dict[str, bytes]:
        names = {step.pipeline.module for step in self.dispatches if step.pipeline}
        return {name: self.file.module(name) for name in names}

    @property
    def contents_size(self) -> int:
        """Return the most bytes that its dispatches' contents can take, before and after."""
        ranges = ({(use.memory, use.offset): use.byte_count for use in step.uses} for step in self.dispatches)
        return sum(2 * size for sizes in ranges for size in sizes.values())

    @property
    def fault(self) -> str:
        """Return why it cannot be replayed, or nothing if it can."""
        steps = [self.steps[index] for index in self.distinct]
        if any(step.lacks_contents for step in steps):
            return "its contents were not saved: they passed the recording's limit, or a second run did other work"
        return next((step.fault for step in steps if step.fault), "")

    @property
    def empty_plan(self) -> Plan:
        """Return a plan that does nothing, on the logical device that the program asked for."""
        recording = self.file.recording
        used = [recording.settings[self.steps[index].settings] for index in self.distinct]
        extensions = {name for settings in used for name in settings.extensions}
        return Plan(
            buffers=(),
            passes=(),
            check=Check(external=True),
            api_version=max(min(used[-1].api_version, recording.pool.capabilities.api_version), (1, 1)),
            features=tuple(sorted({f"{kind}:{index}" for settings in used for kind, index in settings.features})),
            extensions=tuple(sorted(name for name in extensions if not any(w in name for w in _WINDOW_EXTENSIONS))),
            queue_family=used[-1].queue_family,
        )

    def alone(self, index: int) -> "Excerpt":
        return self._replace(order=[LoopEntry(step=index)], chained=False)

    def with_neighbours_joined(self) -> "Excerpt":
        """Return the excerpt with adjacent ranges as they lay, for a kernel that reads beyond the end of a binding."""
        return self._replace(reach=_ALIGNMENT)


@dataclass
class Region:
    """One buffer or image of the plan, which covers ranges that overlap."""

    name: str
    first: ResourceUse
    start: int
    end: int
    initial: list[Extent] = field(default_factory=list)
    writes: set[Place] = field(default_factory=set)
    """The uses through which a dispatch changed it, or a transfer may."""
    is_shared: bool = False


class Replay:
    """An excerpt's plan. `inputs` puts other contents in the place of some that were saved.

    The regions that `shared` names are the same buffers as those that the other side names, in the same order.
    """

    def __init__(
        self, excerpt: Excerpt, inputs: Mapping[Place, list[Extent]] | None = None, shared: Sequence[str] = ()
    ) -> None:
        self._excerpt = excerpt
        self.regions: list[Region] = []
        self._homes: dict[Place, Region] = {}
        distinct = excerpt.distinct
        for chain in [distinct] if excerpt.chained else [[index] for index in distinct]:
            self._lay_out(chain)
        for index in reversed(distinct):  # Later extents win, and what counts is the first use of each byte.
            step = excerpt.steps[index]
            for saved in step.saved or ():
                contents = (inputs or {}).get((index, saved.use)) or excerpt.file.extents(saved.before)
                region = self._homes[index, saved.use]
                region.initial += _moved(contents, self._locate(index, saved.use).offset)
                region.writes |= {(index, saved.use)} if saved.after else set()
            if not step.is_dispatch:
                self._homes[index, len(step.uses) - 1].writes.add((index, len(step.uses) - 1))
        numbers = {name: number for number, name in enumerate(shared)}
        for region in self.regions:
            region.initial = _visible(region.initial)
            if region.name in numbers:
                region.name, region.is_shared = f"shared{numbers[region.name]}", True

    def plan(self, *, read_back: Iterable[Expectation] = (), restored: bool = False) -> Plan:
        """Return the plan. If it is `restored`, what it writes to gets its first contents back before each repeat."""
        steps = self._excerpt.steps
        outputs = {expectation.buffer for expectation in read_back}
        passes: list[Pass] = []
        transfers: list[Transfer] = []
        for entry in self._excerpt.order:
            if steps[entry.step].is_dispatch:
                passes.append(self._pass(entry))
            else:
                transfers.append(self._transfer(entry.step, len(passes)))
        buffers = tuple(_buffer(region, region.name in outputs, restored) for region in self.regions)
        return Plan(**dict(self._excerpt.empty_plan) | {"buffers": buffers, "passes": passes, "transfers": transfers})

    def expectations(self) -> list[Expectation]:
        """Return what the program's run left in each range that its dispatches changed.

        If they changed nothing, as when the result was already there, the replay must leave every range as it was.
        """
        changed_any = any(saved.after for step in self._excerpt.dispatches for saved in step.saved or ())
        layers: dict[str, list[Extent]] = {region.name: [] for region in self.regions}
        for entry in self._excerpt.order:
            step = self._excerpt.steps[entry.step]
            for saved in step.saved or ():
                if left := saved.after if changed_any else saved.before:
                    found = self.expectation((entry.step, saved.use), self._excerpt.file.extents(left))
                    layers[found.buffer] += found.extents
            if not step.is_dispatch:  # Nothing was saved of what a transfer leaves.
                target = self._locate(entry.step, len(step.uses) - 1)
                unknown = FileRange(path="", offset=0, size=step.uses[-1].size)
                layers[target.buffer].append(Extent(at=target.offset, size=unknown.size, source=unknown))
        visible = [(name, extent) for name, extents in layers.items() for extent in _visible(extents)]
        return [Expectation(buffer=name, extents=(extent,)) for name, extent in visible if extent.source.path]

    def expectation(self, place: Place, contents: list[Extent], scalar: str = "") -> Expectation:
        home = self._locate(*place)
        return Expectation(buffer=home.buffer, extents=_moved(contents, home.offset), scalar=scalar)

    def _lay_out(self, chain: Sequence[int]) -> None:
        steps = self._excerpt.steps
        uses = [(use, index, place) for index in chain for place, use in enumerate(steps[index].uses) if use.byte_count]
        region = None
        for use, index, place in sorted(uses, key=lambda item: (item[0].memory, item[0].offset)):
            if region is None or region.first.memory != use.memory or use.offset >= region.end + self._excerpt.reach:
                region = Region(f"memory{len(self.regions)}", use, use.offset - use.offset % _ALIGNMENT, 0)
                self.regions.append(region)
            region.end = max(region.end, use.offset + use.byte_count)
            self._homes[index, place] = region

    def _locate(self, index: int, place: int) -> Location:
        region = self._homes[index, place]
        return Location(buffer=region.name, offset=self._excerpt.steps[index].uses[place].offset - region.start)

    def _pass(self, entry: LoopEntry) -> Pass:
        step = self._excerpt.steps[entry.step]
        assert step.pipeline
        pipeline, bindings, addresses, indirect = step.pipeline, [], [], None
        for place, use in enumerate(step.uses):
            home = self._locate(entry.step, place) if use.byte_count else Location(buffer="")
            if use.role == "address":
                addresses.append((use.binding, home))
            elif use.role == "indirect":
                indirect = home
            else:
                bindings.append(_binding(use, home))
        return Pass(
            spirv=pipeline.module,
            entry=pipeline.entry,
            bindings=tuple(bindings),
            groups=step.groups,
            indirect=indirect,
            spec_constants=pipeline.constants,
            push_constants=step.push,
            addresses=tuple(addresses),
            subgroup_size=pipeline.subgroup_size,
            full_subgroups=bool(pipeline.stage_flags & _FULL_SUBGROUPS),
            varying_subgroups=bool(pipeline.stage_flags & _VARYING_SUBGROUPS),
            robustness=pipeline.robustness,
            flags=pipeline.flags,
            waits=entry.waits,
        )

    def _transfer(self, index: int, before: int) -> Transfer:
        step = self._excerpt.steps[index]
        if step.command == "fill":
            return Fill(before=before, target=self._locate(index, 0), size=step.uses[0].size, word=step.word)
        return Copy(before=before, source=self._locate(index, 0), target=self._locate(index, 1), regions=step.regions)


def _binding(use: ResourceUse, home: Location) -> Binding:
    return Binding.model_validate(
        {
            **use.model_dump(include={"set", "binding", "element", "sampler"}),
            **home.model_dump(),
            "descriptor": use.role,
            "size": use.size or None,
            "format": TEXEL_FORMATS[use.format].name if "texel" in use.role else None,
        }
    )


def _buffer(region: Region, is_output: bool, restored: bool) -> Buffer:
    role = "output" if is_output else "scratch" if restored and region.writes else "input"
    fields = {"name": region.name, "dtype": "u8", "role": role, "stored": region.initial}
    if not region.first.extent:
        kind = "shared" if region.is_shared else "storage"
        return Buffer.model_validate(fields | {"kind": kind, "shape": (region.end - region.start,)})
    texel = TEXEL_FORMATS[region.first.format]
    image = {"kind": "image", "shape": (*region.first.extent, texel.size), "format": texel.name}
    return Buffer.model_validate(fields | image)


def _moved(extents: Sequence[Extent], by: int) -> tuple[Extent, ...]:
    return tuple(extent.model_copy(update={"at": extent.at + by}) for extent in extents)


def _visible(layers: Sequence[Extent]) -> list[Extent]:
    """Return the parts of the extents that no later one covers, in the order of their places."""
    visible: list[Extent] = []
    edges: list[int] = []  # What is covered so far starts at each even index, and ends at the next.
    for extent in reversed(layers):
        first, last = bisect_left(edges, extent.at), bisect_right(edges, extent.end)
        gaps = list(pairwise([extent.at, *edges[first:last], extent.end]))[first % 2 :: 2]
        visible += (part for low, high in gaps if low < high for part in extent.between(low, high))
        edges[first:last] = [extent.at][first % 2 :] + [extent.end][last % 2 :]
    return sorted(visible, key=lambda extent: extent.at)
