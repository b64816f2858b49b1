"""This module serves the parent's requests, and holds what the child keeps between them."""

import ctypes
import platform
from collections.abc import Hashable
from dataclasses import replace
from typing import cast

from vkfarm.model.device import Device
from vkfarm.model.job import EngineName
from vkfarm_worker.engines.interface import Engine, UnsupportedPlanError
from vkfarm_worker.engines.overlap import slow_counter
from vkfarm_worker.engines.selection import Engines
from vkfarm_worker.runners.shader.child.check.checker import Checker, Rechecker
from vkfarm_worker.runners.shader.child.clock_ramp import clock_ramp_for
from vkfarm_worker.runners.shader.child.contents import Contents
from vkfarm_worker.runners.shader.child.pilot import refuse_if_too_long
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.child.reproduction import reproduce, rerun
from vkfarm_worker.runners.shader.child.sampling import ReplicateSampler
from vkfarm_worker.runners.shader.child.stopwatch import Stopwatch
from vkfarm_worker.runners.shader.messages import (
    Checked,
    CheckRequest,
    ChildReply,
    ChooseRequest,
    Chosen,
    Compiled,
    CompileRequest,
    DispatchRequest,
    Done,
    InputDraw,
    PlanSet,
    ReleaseRequest,
    ReproduceRequest,
    RerunRequest,
    Sampled,
    SampleRequest,
    WarmUpRequest,
)
from vkfarm_worker.runners.shader.progress import ChildProgress
from vkfarm_worker.sensors.detection import sensor_of

KEPT_REFERENCE = 16 << 20
"""A reference of up to this many bytes stays while its plans are timed, for outputs that vary from run to run."""


class RequestServer:
    def __init__(self, device: Device, progress: ChildProgress) -> None:
        self._device, self._progress = device, progress
        self._contents = Contents()
        self._checker = Checker()
        self._clock_keeps_up = False
        self._compiled: dict[Hashable, dict[str, float]] = {}

    def open(self) -> Done:
        self._progress.on_host("opening the device")
        self._engines = Engines(self._device)
        sensor = sensor_of(self._device)
        self._clock_ramp = clock_ramp_for(
            self._device, sensor, lambda: slow_counter(self._engines.vulkan.load), self._progress
        )
        self._sampler = ReplicateSampler(sensor, self._clock_ramp, self._device.pool.software)
        return Done()

    def close(self) -> None:
        self._engines.close()

    def serve(self, request: object) -> ChildReply:
        match request:
            case ChooseRequest():
                return self._choose(request)
            case CheckRequest():
                return self._check(request)
            case SampleRequest():
                return self._sample(request)
            case ReproduceRequest():
                return reproduce(request, self._loader(request))
            case RerunRequest():
                return rerun(request, self._loader(request))
            case CompileRequest():
                return Compiled(statistics=self._statistics(request))
            case DispatchRequest():
                self._piloted(request).outputs(0)
            case WarmUpRequest():
                self._progress.on_device("creating a logical device")
                self._engines.warm_up()
            case ReleaseRequest():
                self._checker.forget()
                self._contents.keep_only([])
                _return_free_memory()
        return Done()

    def _choose(self, request: ChooseRequest) -> Chosen:
        try:
            engine = self._engine(request)
        except UnsupportedPlanError as error:
            return Chosen(engine=request.engine or "kp", refusals=(str(error),) * len(request.plans))
        return Chosen(engine=cast(EngineName, engine.name), refusals=tuple(map(engine.refusal, request.plans)))

    def _check(self, request: CheckRequest) -> Checked:
        loader = self._piloted(request)
        loaded, findings = self._checker.check(loader, request)
        self._clock_ramp.ramp_up()
        pace = Stopwatch(loaded, request.plans[0]).pace()
        loaded.close()
        statistics = {} if request.plans[0].check.external else self._statistics(request)
        return Checked(**dict(findings), pace=pace, statistics=statistics)

    def _sample(self, request: SampleRequest) -> Sampled:
        self._checker.forget(KEPT_REFERENCE)
        _return_free_memory()
        loader, first = self._loader(request), request.plans[0]
        # Both engines read one clock. `vulkan` hides the least from it, unless untimed work precedes each repeat.
        if not self._clock_keeps_up and not first.repeats_singly:
            loaded = replace(loader, engine=self._engines.vulkan).load(0)
            self._clock_keeps_up = Stopwatch(loaded, first).verify(self._engines.vulkan.submit_nothing)
            loaded.close()
        return self._sampler.sample(request, loader, Rechecker(self._checker, loader, request))

    def _statistics(self, request: PlanSet) -> dict[str, float]:
        """Return the compiler's statistics. They cost a compilation, so plans with the same pipelines share them."""
        plan = request.plans[0]
        steps = (step.model_copy(update={"groups": (), "push_constants": ""}) for step in plan.passes)
        if (key := (plan.api_version, plan.features, plan.extensions, *steps)) not in self._compiled:
            self._progress.on_device("reading the compiler's statistics")
            self._compiled[key] = self._engines.statistics(plan, request.modules, request.plans)
        return self._compiled[key]

    def _engine(self, work: PlanSet) -> Engine:
        self._progress.on_host("opening the engine")
        # A forced engine is not shown the plans, since it may refuse some and still run the others.
        return self._engines.choose([] if work.engine else work.plans, work.engine)

    def _piloted(self, work: PlanSet) -> PlanLoader:
        """Return a loader for plans of which the first has not run yet, unless that would meet the watchdog."""
        loader = self._loader(work)
        pilot = replace(loader, engine=self._engines.vulkan)
        refuse_if_too_long(pilot, self._device.watchdog_seconds, self._clock_ramp.ramp_up)
        return loader

    def _loader(self, work: PlanSet) -> PlanLoader:
        self._contents.keep_only(work.plans)
        self._contents.draw = work.inputs or InputDraw()
        return PlanLoader(self._engine(work), work.plans, work.modules, self._contents, self._progress)


def _return_free_memory() -> None:
    """Give freed memory back to the system. glibc would otherwise keep tens of megabytes of a reference's blocks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
