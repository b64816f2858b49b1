"""Finds how data passes between a row's steps, which can change while every step does equal work."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from vkfarm.model.record import digest
from vkfarm.recording.model import DataFlow, ResourceUse, SpanCount, Step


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
    spans = _Spans(steps)
    first = next((index for index, step in enumerate(steps) if step.is_dispatch), 0)
    cleared, copied = (
        {span for step in among if step.command == command for use in step.uses[:1] for span in spans.under(use)}
        for command, among in (("fill", steps), ("copy", steps[first:]))  # An earlier copy may end the row before.
    )
    found: dict[int, Counter[str]] = defaultdict(Counter)
    for span in spans.all:
        found[span.end - span.start].update(used=1, cleared=span in cleared, copied=span in copied)
    return DataFlow(spans={size: SpanCount(**counts) for size, counts in found.items()}, sharing=_sharing(loop))


def describe_transfers(base: DataFlow, head: DataFlow) -> Iterator[str]:
    """Yield the clears and copies that came or went, unless their buffers did so too."""
    for size in sorted(base.spans.keys() & head.spans.keys()):
        for done in ("cleared", "copied"):
            old, new = (getattr(side.spans[size], done) for side in (base, head))
            if (new - old) * ((head.spans[size].used - new) - (base.spans[size].used - old)) < 0:
                yield f"ranges of {size} bytes that are {done} {old} → {new}"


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
