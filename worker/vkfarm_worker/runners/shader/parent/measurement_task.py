"""This module takes one measurement through checking and timing, and decides which plan a fault belongs to."""

from collections.abc import Mapping, Sequence
from typing import Any

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.gap import Gap
from vkfarm.model.job import EngineName, Measurement, ShaderJob
from vkfarm_worker.runners.shader.messages import (
    BASELINE_IS_WRONG,
    Checked,
    CheckRequest,
    ChildFault,
    ChildFaultError,
    ChildRequest,
    ChooseRequest,
    Chosen,
    InputDraw,
    ReplicateSeries,
    Sampled,
    SampleRequest,
)
from vkfarm_worker.runners.shader.parent.engine_choice import is_too_short_for_kp
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor, ReplyT


class MeasurementTask:
    """This holds one measurement's state. A plan is known by its index, or place, in `measurement.plans`."""

    def __init__(
        self, measurement: Measurement, job: ShaderJob, modules: Mapping[str, bytes], children: ChildSupervisor
    ) -> None:
        self.measurement, self.plans = measurement, measurement.plans
        self._job, self._modules, self._children = job, modules, children
        is_short = is_too_short_for_kp(measurement, children.device.pool)
        self.engine: EngineName | None = job.engine or ("vulkan" if is_short else None)
        self.faults: dict[int, ChildFault] = {}
        self.checked: dict[int, Checked] = {}
        self.notes: list[str] = []
        self.gaps: list[Gap] = []
        self.sampled: Sampled | None = None
        """This holds the times of the plans that have no fault, in their order."""
        self.found: ReplicateSeries | None = None
        """This holds the replicates in which a change was found, once its confirmation has begun."""
        self._inputs: InputDraw | None = None
        self._restored = False

    @property
    def faultless(self) -> list[int]:
        return [place for place in range(len(self.plans)) if place not in self.faults]

    @property
    def wants(self) -> str:
        """Return what the measurement needs next. Only a comparison gets more than its first allowance."""
        compared = self.measurement.base and not self.faults
        return self.sampled.wants if self.sampled and compared else "nothing"

    def name(self, place: int) -> str:
        if self.measurement.base:
            return ("base", "head")[place]
        name = BenchmarkName(self.measurement.arms[place].benchmarks[0])
        return name.variant or name.kernel

    def queue_family(self, place: int) -> str:
        family = self.plans[place].queue_family
        return self._children.device.queue_family if family is None else str(family)

    def begin(self, seconds: float) -> None:
        try:
            chosen = self._ask(ChooseRequest(plans=tuple(self.plans), engine=self.engine), Chosen)
        except ChildFaultError as error:
            self._blame(self.faultless, error.fault.model_copy(update={"kind": "unusable"}))
            return
        self.engine = chosen.engine
        for place, refusal in enumerate(chosen.refusals):
            if refusal:
                self._blame(
                    [place], ChildFault(kind="unsupported", text=f"the {self.engine} engine cannot run it: {refusal}")
                )
        while waiting := [place for place in self.faultless if place not in self.checked]:
            self._check(waiting[0])
        self._check_own()
        if not (self.measurement.base and 1 in self.faults):
            self.sample(seconds)

    def start_confirming(self) -> None:
        assert self.sampled
        self.found, self.sampled = self.sampled.series, None

    def sample(self, seconds: float) -> None:
        """Take replicates for this long. A plan that faults drops out, and the others start again."""
        while faultless := self.faultless:
            try:
                self.sampled = self._ask(self._sample_request(faultless, seconds), Sampled)
                return
            except ChildFaultError as error:
                self.sampled = self.found = None
                self._find_culprits(faultless, error.fault)

    def _check(self, place: int) -> None:
        baseline = [earlier for earlier in self.faultless if earlier in self.checked][:1]
        request = CheckRequest(
            **self._work([place, *baseline]),
            baseline_name=self.name(baseline[0]) if baseline else "",
            base_accuracy=self.checked[0].accuracy if baseline and self.measurement.base else {},
        )
        try:
            self.checked[place] = self._ask(request, Checked)
        except ChildFaultError as error:
            if error.fault.way == BASELINE_IS_WRONG:
                self._blame(baseline, error.fault)
                self.checked = {}
            else:
                self._blame([place], error.fault)
            return
        self._inputs = self.checked[place].inputs
        if self.checked[place].carried_state:
            self._restore_between_repeats(place)

    def _check_own(self) -> None:
        """Hold head to the check of its own manifest too, which is the one that later commits inherit.

        That check may stand in for base's where head expects other outputs, or where base fails base's check as well.
        """
        own, place = self.measurement.arms[-1].own_check, len(self.plans) - 1
        fault = self.faults.get(place)
        base_fault = self.faults.get(0) if self.measurement.base else None
        if own is None or (fault and (fault.kind != "wrong" or not (own.gap or base_fault))):
            return
        inherited, self.plans[place] = self.plans[place], own.plan
        try:
            checked = self._ask(CheckRequest(**self._work([place])), Checked)
        except ChildFaultError as error:
            text = f"under head's own check, {error.fault.text}"
            self._blame([place], error.fault.model_copy(update={"text": text}))
            return
        if fault is None:
            self.plans[place] = inherited
            return
        del self.faults[place]
        self.checked[place] = checked
        self.notes.append("head fails base's check and passes its own")
        self.gaps += [own.gap] if own.gap and not base_fault else []

    def _find_culprits(self, places: Sequence[int], fault: ChildFault) -> None:
        """Find the plans that caused a fault.

        A stray write can crash the process in another arm's turn, so each arm gets a process to itself.
        """
        if fault.kind not in ("crash", "error") or len(places) == 1:
            self._blame([places[fault.arm]], fault)
            return
        for place in places:
            self._children.retire()
            try:
                self._children.ask(self._sample_request([place], 0), Sampled)
            except ChildFaultError as error:
                self._blame([place], error.fault)
        if self.faultless == places:
            text = f"{fault.text}, though only when set up beside the other plans"
            self._blame([places[fault.arm or 1]], fault.model_copy(update={"text": text}))

    def _restore_between_repeats(self, place: int) -> None:
        """Start again with every plan restored before each repeat, so that all are still timed alike."""
        cause = self.checked.pop(place).carried_state
        if self._job.engine == "kp":
            text = f"{cause}; the kp engine cannot restore the buffers between repeats, and the vulkan engine can"
            self._blame([place], ChildFault(kind="wrong", text=text, way="state"))
            return
        self.notes.append(f"all buffers were restored before each repeat, since {self.name(place)} keeps state")
        self.engine, self.checked, self._restored = "vulkan", {}, True

    def _blame(self, places: Sequence[int], fault: ChildFault) -> None:
        self.faults |= dict.fromkeys(self.faultless if fault.kind == "unusable" else places, fault)

    def _ask(self, request: ChildRequest, reply_type: type[ReplyT]) -> ReplyT:
        """Send a request to the child.

        A crash or a driver's error may be an earlier benchmark's doing, so it must recur in a fresh child.
        """
        try:
            return self._children.ask(request, reply_type)
        except ChildFaultError as error:
            if error.fault.kind not in ("crash", "error"):
                raise
            first = error.fault
        reply = self._children.ask(request, reply_type)
        self.notes.append(f"{first.text}, but not again in a fresh process")
        return reply

    def _sample_request(self, places: Sequence[int], seconds: float) -> SampleRequest:
        return SampleRequest(
            **self._work(places),
            paces=tuple(self.checked[place].pace for place in places),
            fingerprints=tuple(self.checked[place].fingerprint for place in places),
            ranking=self.measurement.base is None or len(places) == 1,
            threshold=self.measurement.threshold,
            comparisons=self._job.comparisons,
            seconds=seconds,
            series=self.sampled.series if self.sampled else ReplicateSeries(),
            to_confirm=self.found,
            replicates=self.measurement.replicates,
        )

    def _work(self, places: Sequence[int]) -> dict[str, Any]:
        plans, base = [self.plans[place] for place in places], self.measurement.base
        if self._restored:
            plans = [plan.model_copy(update={"restored": True}) for plan in plans]
        steps = [step for plan in (*plans, base) if plan for step in plan.passes]
        modules = {step.spirv: self._modules[step.spirv] for step in steps}
        return {"plans": plans, "modules": modules, "engine": self.engine, "base": base, "inputs": self._inputs}
