"""This module predicts a plan's time from a part of its grid, so that no dispatch runs into the driver's watchdog."""

import math
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vkfarm.model.plan import Pass
from vkfarm.model.record import digest
from vkfarm.spirv.workgroups import may_cooperate, with_fixed_grid
from vkfarm_worker.engines.interface import LoadedPlan
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError

Grid = tuple[int, int, int]

ALLOWED = 0.75
"""A plan may take this share of the watchdog's time. Its passes share a submission, and clocks vary."""
FEWEST_GROUPS = 16
"""The first part has at least this many workgroups, unless that is more than one in as many of the grid."""
FIRST_SHARE = 1 / 1024
BUSY = 0.8
"""A device is taken to be full once a part's time has grown by this share of the part's own growth."""


def refuse_if_too_long(loader: PlanLoader, watchdog_seconds: float | None, ramp_up: Callable[[], None]) -> None:
    """Raise if the loader's first plan is predicted to take too long. A replay has run before, and is let through."""
    plan = loader.plans[0]
    if watchdog_seconds is None or plan.check.external:
        return
    allowed, predicted = ALLOWED * watchdog_seconds, 0.0
    for place, step in enumerate(plan.passes):
        if may_cooperate(loader.modules[step.spirv]):
            continue
        grid = _grid(loader, place)
        if math.prod(grid) > 1 and (module := with_fixed_grid(loader.modules[step.spirv], grid)):
            with_module = replace(loader, modules={**loader.modules, digest(module): module})
            direct = step.model_copy(update={"spirv": digest(module), "indirect": None, "timed": True})
            seconds_of = partial(_seconds, with_module, place, direct, ramp_up)
            predicted += predict(grid, seconds_of, enough=allowed / len(plan.passes), allowed=allowed)
        if predicted > allowed:
            text = (
                f"not run: it could take {predicted:.2g} s, and the driver resets this GPU after "
                f"{watchdog_seconds:g} s. Use a smaller case, or set VKFARM_WATCHDOG if the driver allows more"
            )
            raise ChildFaultError(ChildFault(kind="unsupported", text=text))


def predict(grid: Grid, seconds_of: Callable[[Grid], float], *, enough: float, allowed: float) -> float:
    """Return the seconds that the whole grid takes at the pace of a part, which is never timed for over `allowed`.

    A part that leaves the device half idle makes this too high, so the part grows until the answer is under `enough`.
    """
    total = math.prod(grid)
    part = first_groups(grid, max(1, min(FEWEST_GROUPS, total // FEWEST_GROUPS), int(total * FIRST_SHARE)))
    earlier = math.inf
    while True:
        size, seconds = math.prod(part), seconds_of(part)
        predicted = seconds * total / size
        longest = allowed / 2 if predicted >= BUSY * earlier else allowed
        if predicted <= enough or 2 * size > total or 2 * seconds > longest:
            return predicted
        growth = 4 if 8 * seconds <= allowed and 8 * size <= total else 2
        part, earlier = first_groups(grid, growth * size), predicted


def first_groups(grid: Grid, count: int) -> Grid:
    """Return a grid of at most this many workgroups, which are those that the whole grid starts first."""
    x, y, z = grid
    return min(x, count), min(y, max(1, count // x)), min(z, max(1, count // (x * y)))


def _grid(loader: PlanLoader, place: int) -> Grid:
    """Return a pass's grid. An indirect one is read from the device, once the passes before it have run."""
    step = loader.plans[0].passes[place]
    if step.indirect is None:
        return step.groups
    loaded = _load(loader, place)
    loaded.outputs()
    contents = loaded.read([step.indirect.buffer])[step.indirect.buffer]
    loaded.close()
    x, y, z = struct.unpack_from("<3I", contents.tobytes(), step.indirect.offset)
    return x, y, z


def _seconds(loader: PlanLoader, place: int, step: Pass, ramp_up: Callable[[], None], part: Grid) -> float:
    """Time a part of one pass, after the whole of the passes that prepare its data."""
    loaded = _load(loader, place, step.model_copy(update={"groups": part}))
    ramp_up()
    seconds = min(loaded.time(1), loaded.time(1)) / 1e6  # A first launch may be several times too slow.
    loaded.close()
    return seconds


def _load(loader: PlanLoader, place: int, *more: Pass) -> LoadedPlan:
    """Load the passes before this place as untimed ones, followed by `more`."""
    plan = loader.plans[0]
    passes = (*(step.model_copy(update={"timed": False}) for step in plan.passes[:place]), *more)
    return replace(loader, plans=[plan.model_copy(update={"passes": passes})]).load(0)
