"""The history chart shows these levels and markers, which follow from a benchmark's points."""

from dataclasses import dataclass
from itertools import groupby, pairwise

from vkfarm.store.dashboard.series import Point


@dataclass(frozen=True)
class Marker:
    """A marker shows where something other than the commit changed."""

    position: int
    kind: str
    text: str
    pool: str | None = None


def levels(found: list[Point]) -> dict[tuple[str, int], float]:
    """Return each time against its lineage's first, by pool and position. Chaining paired changes leaves out drift.

    Only where no comparison links two points, as across a change of driver, is the ratio of their times used.
    """
    level: dict[tuple[str, int], float] = {}
    last: dict[str, Point] = {}
    last_of_lineage: dict[str, Point] = {}
    for point in sorted(found, key=lambda point: (point.position, point.pool == point.lineage)):
        before = last.get(point.pool) or last_of_lineage.get(point.lineage)
        carried = level[before.pool, before.position] if before else 1.0
        if point.base is not None and (point.pool, point.base) in level and point.change is not None:
            value = level[point.pool, point.base] * (1 + point.change)
        elif not (before and before.time and point.time) or _same_work(before, point):
            value = carried
        else:
            value = carried * point.time / before.time
        level[point.pool, point.position] = value
        if point.time:
            last[point.pool] = last_of_lineage[point.lineage] = point
    return level


def _same_work(before: Point, after: Point) -> bool:
    return before.pool == after.pool and after.plan is not None and before.plan == after.plan


def markers(found: list[Point]) -> list[Marker]:
    """Return the positions at which an engine or the compiler changed."""
    changes = []
    for pool, line in groupby((point for point in found if point.engine), key=lambda point: point.pool):
        changes += [
            Marker(after.position, "engine", f"{before.engine} → {after.engine}", pool)
            for before, after in pairwise(line)
            if before.engine != after.engine
        ]
    compilers = {point.position: point.compiler for point in found if point.compiler and point.source == "fleet"}
    for (_, before), (position, after) in pairwise(sorted(compilers.items())):
        if before != after:
            changes.append(Marker(position, "compiler", f"{before} → {after}"))
    return changes
