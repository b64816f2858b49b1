"""This module checks whether dispatches in one submission overlap, for an engine that has no barrier."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from vkfarm.model.plan import Binding, Buffer, Pass, Plan
from vkfarm_worker.engines import shaders
from vkfarm_worker.engines.interface import Arrays, LoadedPlan

_TURNS = 16384
_BATCH = 8
_ROUNDS = 3

LoadPlan = Callable[[Plan, Mapping[str, bytes], Arrays], LoadedPlan]

PLAN = Plan(
    buffers=(Buffer(name="state", dtype="u32", shape=(2,), role="output"),),
    passes=(
        Pass(
            spirv="increment",
            bindings=(Binding(binding=0, buffer="state"),),
            groups=(1, 1, 1),
            push_constants=_TURNS.to_bytes(4, "little").hex(),
        ),
    ),
)


@dataclass(frozen=True)
class Observation:
    """This records a batch of slow dispatches. Each leaves the device idle, so whatever may overlap will."""

    dispatched: int
    counted: int
    batched_us: float
    alone_us: float

    @property
    def ordered(self) -> bool:
        """Return whether no increment was lost and a batch was not markedly quicker. Two at a time would halve it."""
        return self.counted == self.dispatched and self.batched_us > 0.7 * self.alone_us


def slow_counter(load: LoadPlan) -> LoadedPlan:
    """Load a plan that keeps a device busy while hardly warming it."""
    return load(PLAN, {"increment": shaders.spirv("increment")}, {"state": np.zeros(2, np.uint32)})


def observe(load: LoadPlan) -> Observation:
    """Time the slow counter in batches and alone. `load` must put a sample's repeats in one submission."""
    with closing(slow_counter(load)) as counter:
        counter.time(1)
        rounds = [(counter.time(_BATCH), counter.time(1)) for _ in range(_ROUNDS)]
        counted = int(counter.outputs()["state"][0])
    batched, alone = zip(*rounds, strict=True)
    # Disturbance only adds time, so the quickest of each is the truest.
    return Observation(2 + _ROUNDS * (_BATCH + 1), counted, min(batched), min(alone))
