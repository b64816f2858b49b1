"""What the child holds, and how it serves each request."""

from typing import cast

from vkfarm.device import Device
from vkfarm.measurement import EngineName
from vkfarm_worker.engines.interface import Engine, RefusalError
from vkfarm_worker.engines.opening import Engines
from vkfarm_worker.measuring.checking import Checker
from vkfarm_worker.measuring.contents import Contents
from vkfarm_worker.measuring.messages import Check, Checked, Choose, Chosen, Done, Once, Release, Reply, Sample, Work
from vkfarm_worker.measuring.progress import Progress
from vkfarm_worker.measuring.rig import Rig
from vkfarm_worker.measuring.sampling import Sampler
from vkfarm_worker.sensors.opening import sensor_of


class Bench:
    def __init__(self, device: Device, progress: Progress) -> None:
        self._device, self._progress = device, progress
        self._contents = Contents()
        self._checker = Checker()

    def open(self) -> Done:
        self._progress.on_host("opening the device")
        self._engines = Engines(self._device)
        self._sampler = Sampler(sensor_of(self._device), self._device.pool.software)
        return Done()

    def close(self) -> None:
        self._engines.close()

    def serve(self, request: object) -> Reply:
        match request:
            case Choose():
                return self._choose(request)
            case Check():
                return self._check(request)
            case Sample():
                self._checker.forget()
                return self._sampler.sample(request, self._rig(request))
            case Once():
                self._rig(request).outputs(0)
            case Release():
                self._checker.forget()
                self._contents.keep_only([])
        return Done()

    def _choose(self, request: Choose) -> Chosen:
        try:
            engine = self._engine(request)
        except RefusalError as error:
            return Chosen(engine=request.engine or "kp", refusals=(str(error),) * len(request.plans))
        return Chosen(engine=cast(EngineName, engine.name), refusals=tuple(map(engine.refusal, request.plans)))

    def _check(self, request: Check) -> Checked:
        rig = self._rig(request)
        notes = self._checker.check(rig, request.witness_name)
        too_short = False
        if shortest := rig.engine.shortest_us:
            set_up = rig.set_up(0)
            too_short = set_up.time(1) < 100 * shortest and min(set_up.time(1) for _ in range(5)) < shortest
            set_up.close()
        self._progress.on_device("reading the compiler's statistics")
        statistics = self._engines.statistics(request.plans[0], request.modules)
        return Checked(notes=tuple(notes), too_short=too_short, statistics=statistics)

    def _engine(self, work: Work) -> Engine:
        self._progress.on_host("opening the engine")
        # A forced engine is not shown the plans, since it may refuse some and still run the others.
        return self._engines.choose([] if work.engine else work.plans, work.engine)

    def _rig(self, work: Work) -> Rig:
        self._contents.keep_only(work.plans)
        return Rig(self._engine(work), work.plans, work.modules, self._contents, self._progress)
