"""This module loads a request's plans on their engine, and announces each step on the device to the parent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from vkfarm.model.plan import Plan
from vkfarm_worker.engines.interface import Arrays, Engine, LoadedPlan
from vkfarm_worker.runners.shader.child.contents import Contents
from vkfarm_worker.runners.shader.progress import ChildProgress


@dataclass(frozen=True)
class ReportingPlan:
    loaded: LoadedPlan
    arm: int
    progress: ChildProgress

    def outputs(self) -> Arrays:
        self.progress.on_device("running the kernel", self.arm)
        return self.loaded.outputs()

    def last_outputs(self) -> Arrays:
        self.progress.on_device("reading the outputs", self.arm)
        return self.loaded.last_outputs()

    def read(self, names: Iterable[str]) -> Arrays:
        self.progress.on_device("reading the buffers", self.arm)
        return self.loaded.read(names)

    def write(self, contents: Arrays) -> None:
        self.progress.on_device("writing the buffers", self.arm)
        self.loaded.write(contents)

    def time(self, repeats: int) -> float:
        self.progress.on_device("timing the kernel", self.arm)
        return self.loaded.time(repeats)

    def close(self) -> None:
        self.progress.on_device("releasing the kernel's buffers", self.arm)
        self.loaded.close()


@dataclass(frozen=True)
class PlanLoader:
    engine: Engine
    plans: Sequence[Plan]
    modules: Mapping[str, bytes]
    contents: Contents
    progress: ChildProgress

    def load(self, arm: int, *, other_poison: bool = False) -> LoadedPlan:
        self.progress.on_host("making the inputs", arm)
        return self.load_as(arm, self.plans[arm], self.contents.for_device(self.plans[arm], other_poison))

    def load_as(self, arm: int, plan: Plan, first: Arrays) -> LoadedPlan:
        """Load a plan that stands for an arm's own."""
        self.progress.on_device("creating pipelines and buffers", arm)
        return ReportingPlan(self.engine.load(plan, self.modules, first, self.plans), arm, self.progress)

    def reopen_if_apart(self) -> None:
        self.progress.on_host("reopening the device")
        self.engine.reopen_if_apart(self.plans)

    def share_places(self, on: bool) -> None:
        self.progress.on_device("releasing the kernel's buffers")
        self.engine.share_places(on)

    def outputs(self, arm: int, *, other_poison: bool = False) -> Arrays:
        loaded = self.load(arm, other_poison=other_poison)
        outputs = loaded.outputs()
        loaded.close()  # Not after an error: a lost device may hang here, and the process is about to end.
        return outputs
