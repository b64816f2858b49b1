"""This module predicts a plan's time from a part of its grid, so that no dispatch runs into the driver's watchdog."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vkfarm.model.plan import Pass
from vkfarm.spirv.binary import BuiltIn, Declarations
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError

Grid = tuple[int, int, int]

ALLOWED = 0.75
"""A plan may take this share of the watchdog's time. Its passes share a submission, and clocks vary."""
SMALLEST_GRID = 256
"""A smaller grid is not cut, since its workgroups may wait for each other or share a queue of work."""
FEWEST_GROUPS = 16
FIRST_SHARE = 1 / 1024
GROWTH = 4


def refuse_if_too_long(loader: PlanLoader, watchdog_seconds: float | None, ramp_up: Callable[[], None]) -> None:
    """Raise if the loader's first plan is predicted to take too long. A replay has run before, and is let through."""
    plan = loader.plans[0]
    if watchdog_seconds is None or plan.check.external:
        return
    allowed, predicted = ALLOWED * watchdog_seconds, 0.0
    for place, step in enumerate(plan.passes):
        if _can_be_cut(step, loader.modules[step.spirv]):
            seconds_of = partial(_seconds, loader, place, ramp_up)
            predicted += predict(step.groups, seconds_of, enough=allowed / len(plan.passes), allowed=allowed)
        if predicted > allowed:
            text = (
                f"not run: it would take about {predicted:.2g} s, and the driver resets this GPU after "
                f"{watchdog_seconds:g} s. Use a smaller case, or lengthen the driver's limit and set VKFARM_WATCHDOG"
            )
            raise ChildFaultError(ChildFault(kind="unsupported", text=text))


def predict(grid: Grid, seconds_of: Callable[[Grid], float], *, enough: float, allowed: float) -> float:
    """Return the seconds that the whole grid takes at the pace of a part, which is never timed for long.

    A part that leaves the device half idle makes this too high, so the part grows until the answer is under `enough`.
    """
    total = math.prod(grid)
    count = max(FEWEST_GROUPS, int(total * FIRST_SHARE))
    while True:
        part = first_groups(grid, count)
        seconds, count = seconds_of(part), GROWTH * count
        predicted = seconds * total / math.prod(part)
        growth = math.prod(first_groups(grid, count)) / math.prod(part)
        if predicted <= enough or 2 * count > total or growth * seconds > allowed / 2:
            return predicted


def first_groups(grid: Grid, count: int) -> Grid:
    """Return a grid of at most this many workgroups, which are those that the whole grid starts first."""
    x, y, z = grid
    return min(x, count), min(y, max(1, count // x)), min(z, max(1, count // (x * y)))


def _can_be_cut(step: Pass, module: bytes) -> bool:
    """Return whether fewer workgroups do less work. A shader that asks how many there are may share it all out."""
    is_large = math.prod(step.groups) >= SMALLEST_GRID and step.indirect is None
    return is_large and BuiltIn.NUM_WORKGROUPS not in Declarations(module).built_ins


def _seconds(loader: PlanLoader, place: int, ramp_up: Callable[[], None], part: Grid) -> float:
    """Time a part of one pass, after the whole of the passes that prepare its data."""
    plan = loader.plans[0]
    passes = [step.model_copy(update={"timed": False}) for step in plan.passes[:place]]
    passes.append(plan.passes[place].model_copy(update={"groups": part, "timed": True}))
    loaded = replace(loader, plans=[plan.model_copy(update={"passes": tuple(passes)})]).load(0)
    ramp_up()
    seconds = min(loaded.time(1), loaded.time(1)) / 1e6  # A first launch may be several times too slow.
    loaded.close()
    return seconds
