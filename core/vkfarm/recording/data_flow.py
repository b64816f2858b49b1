"""Finds how data passes between a row's steps, which can change while every step does equal work."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from vkfarm.model.record import digest
from vkfarm.recording.model import Arrival, DataFlow, RecordedRow, ResourceUse, Step, TransferKind
from vkfarm.util.text import listed


class _Span(NamedTuple):
    """A stretch of memory that is used as one range, or as several that overlap."""

    memory: int
    start: int
    end: int


class _Spans:
    """The spans that the dispatches among some steps use."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.all: list[_Span] = []
        for span in sorted(set(map(_span, _data(step for step in steps if step.is_dispatch)))):
            if self.all and (last := self.all[-1]).memory == span.memory and span.start < last.end:
                self.all[-1] = last._replace(end=max(last.end, span.end))
            else:
                self.all.append(span)

    def under(self, use: ResourceUse) -> Iterator[_Span]:
        own = _span(use)
        for index in reversed(range(bisect_left(self.all, (own.memory, own.end)))):
            if (span := self.all[index]).memory != own.memory or span.end <= own.start:
                return
            yield span


def data_flow(steps: Sequence[Step], loop: Sequence[Step]) -> DataFlow:
    """Describe a row that keeps its buffers. Its steps are given in the order of their first runs."""
    spans, dispatched = _Spans(steps), list(_data(step for step in steps if step.is_dispatch))
    ordered = dict.fromkeys(span for use in dispatched for span in spans.under(use))
    numbers = {span: number for number, span in enumerate(ordered)}
    buffers = {use.resource for use in dispatched}
    used: set[_Span] = set()
    transfers: dict[_Span, dict[TransferKind, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        ranges = [list(spans.under(use)) for use in _data([step])]
        if step.is_dispatch:
            used.update(*ranges)
        elif ranges and step.command == "fill":
            for span in ranges[0]:
                transfers[span]["filled after its use" if span in used else "filled before its use"].append(step)
        elif ranges and ranges[0] and step.uses[0].resource in buffers:
            for span in ranges[1]:
                transfers[span]["copied"].append(step)

    def arrivals(span: _Span) -> Iterator[Arrival]:
        for kind, moves in sorted(transfers[span].items()):
            targets = {_span(move.uses[-1]) for move in moves}
            size = sum(min(span.end, target.end) - max(span.start, target.start) for target in targets)
            sources = {numbers[source] for move in moves for use in move.uses[:-1] for source in spans.under(use)}
            yield Arrival(kind, size, tuple(sorted(sources)))

    return DataFlow(spans=[(span.end - span.start, list(arrivals(span))) for span in ordered], sharing=_sharing(loop))


def describe_transfers(base: RecordedRow, head: RecordedRow) -> Iterator[str]:
    """Yield the fills and copies that came, went or changed, unless their buffers did so too.

    Buffers pair by their order if the dispatches are equal, and otherwise only by their sizes. Copies count only if
    the dispatches ran equally often, since an odd number of swaps ends with one.
    """
    works = [[step.work for step in row.steps if step.is_dispatch] for row in (base, head)]
    by_order, ignored = works[0] == works[1], "" if base.counts == head.counts else "copied"

    def described(arrival: Arrival) -> str:
        sources = listed([f"range {number + 1}" for number in arrival.sources], 3) if by_order else ""
        return f"{arrival.size} bytes {arrival.kind}{sources and f' from {sources}'}"

    def buffers(row: RecordedRow) -> Counter[tuple[int, int, str]]:
        return Counter(
            (size, index * by_order, " and ".join(described(found) for found in arrivals if found.kind != ignored))
            for index, (size, arrivals) in enumerate(row.flow.spans if row.flow else ())
        )

    before, after = buffers(base), buffers(head)
    gone = {(size, index): arrivals for size, index, arrivals in before - after}
    for size, index, new in after - before:
        if (old := gone.get((size, index))) is not None:
            yield f"a range of {size} bytes gets {new or 'no transfer'} and in base {old or 'none'}"


def _sharing(loop: Sequence[Step]) -> str:
    """Only what dispatches use counts, since staging buffers come and go."""
    spans = _Spans(loop)
    numbers: dict[_Span, int] = {}
    places = [
        [(numbers.setdefault(span, len(numbers)), use.offset - span.start) for span in islice(spans.under(use), 1)]
        for use in _data(loop)
    ]
    return digest(repr(places).encode())[:32]


def _span(use: ResourceUse) -> _Span:
    return _Span(use.memory, use.offset, use.offset + use.byte_count)


def _data(steps: Iterable[Step]) -> Iterator[ResourceUse]:
    return (use for step in steps if not step.fault for use in step.uses if use.byte_count and not use.is_parameter)
