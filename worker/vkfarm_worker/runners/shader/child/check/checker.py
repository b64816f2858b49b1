"""This module takes a plan through the whole check, and checks it again after it has been timed."""

import math
import time
import zlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from vkfarm.arrays.rounding import Precision
from vkfarm.errors import InputError
from vkfarm.model.comparison import is_comparable
from vkfarm.model.plan import Buffer
from vkfarm.util.threads import spread
from vkfarm_worker.engines.interface import Arrays, LoadedPlan
from vkfarm_worker.runners.shader.child.check import holes, repeats
from vkfarm_worker.runners.shader.child.check.differences import find
from vkfarm_worker.runners.shader.child.check.guards import GuardedPlan
from vkfarm_worker.runners.shader.child.check.inputs import easier_draw, hardest_draw
from vkfarm_worker.runners.shader.child.check.judge import Baseline, Judge
from vkfarm_worker.runners.shader.child.check.probes import Probe, probes_for
from vkfarm_worker.runners.shader.child.check.reference import Reference
from vkfarm_worker.runners.shader.child.check.traits import Traits, coarsest
from vkfarm_worker.runners.shader.child.contents import Alteration, meaning
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import CheckRequest, ChildFaultError, Findings, PlanSet, SampleRequest

RECHECKING = 0.1
"""After the first replicate, checking the timed outputs takes at most this share of the time."""
CHECKSUMMED = 1 << 20
"""A thread takes the checksum of this many bytes at a time."""


class Checker:
    """A checker keeps the references and the baseline's outputs from one arm of a measurement to the next."""

    def __init__(self) -> None:
        self._references: dict[Hashable, Reference] = {}
        self._outputs: dict[Hashable, Arrays] = {}
        self._probes: dict[str, Checker] = {}

    def forget(self, keep_bytes: int = 0) -> None:
        """Drop what is held, but for references of up to this size."""
        self._references = {key: known for key, known in self._references.items() if known.values.nbytes <= keep_bytes}
        self._outputs, self._probes = {}, {}

    def check(self, loader: PlanLoader, request: CheckRequest) -> tuple[LoadedPlan, Findings]:
        """Raise if the first plan is wrong. Otherwise return it, loaded, with what was found."""
        if loader.plans[0].check.external:
            return loader.load(0), Findings()
        traits = Traits(loader.plans[0], loader.modules)
        base = Traits(request.base, loader.modules) if request.base else None
        if len(loader.plans) == 1:
            self._outputs = {}
        draw, notes = request.inputs or hardest_draw(base or traits), list[str]()
        while True:
            loader.contents.draw = draw
            loaded = GuardedPlan(loader, traits)
            start = time.monotonic()
            outputs = loaded.outputs()
            took = time.monotonic() - start
            judge = None
            try:
                judge = self.judge(loader, request, request.baseline_name)
                loader.progress.on_host("comparing the outputs")
                accuracy = judge.judge(outputs, request.base_accuracy)
            except (ChildFaultError, InputError):
                if request.inputs or not (
                    easier := easier_draw(draw, traits.plan, defined=bool(judge and judge.is_defined(outputs)))
                ):
                    raise
            else:
                if request.inputs or judge.is_defined(outputs):
                    break
                if not (easier := easier_draw(draw, traits.plan, defined=False)):
                    break
            loaded.close()
            draw = easier[0]
            notes.append(easier[1])
        loaded.check_other_buffers()
        self._outputs[_outputs_key(loader, 0)] = outputs
        carried = self._check_repeats(loaded, loader, request, outputs, took)
        if probes := probes_for(judge, base, draw):
            for probe in probes:
                self._probe(loaded, loader, request, probe)
            loaded.write(loaded.first_contents)
            loaded.outputs()
        notes += [_note(buffer, judge, request.baseline_name) for buffer in traits.plan.outputs]
        if len(loader.plans) > 1 or all(_is_whole(judge, buffer) for buffer in traits.plan.outputs):
            del self._outputs[_outputs_key(loader, 0)]
        return loaded, Findings(
            notes=tuple(filter(None, notes)) if outputs else ("no buffer is an output, so nothing was checked",),
            inputs=draw,
            accuracy=accuracy,
            fingerprint=fingerprint(outputs),
            carried_state=carried,
        )

    def judge(self, loader: PlanLoader, work: PlanSet, baseline_name: str, *, again: bool = False) -> Judge:
        """Return the judge of the first plan. `again` lets its own first run stand in where there is no better."""
        plan, others = loader.plans[0], loader.plans[1:]
        traits, references = Traits(plan, loader.modules), self._references_of(loader)
        baselines = {}
        for buffer in plan.outputs:
            if others and is_comparable(plan, others[0], buffer) and not (again and buffer.name in references):
                baselines[buffer.name] = self._baseline(loader, 1, baseline_name)
            elif again:
                baselines[buffer.name] = self._baseline(loader, 0, "the first run")
        if work.base:
            precision = _inherited(Traits(work.base, loader.modules), traits)
        else:
            alike = [baseline.traits for name, baseline in baselines.items() if name not in references]
            precision = _coarsest_of([side.precision for side in (traits, *alike)])
        return Judge(traits, precision, references, baselines, partial(loader.outputs, 0, other_poison=True))

    def _check_repeats(
        self, loaded: GuardedPlan, loader: PlanLoader, request: CheckRequest, first: Arrays, took: float
    ) -> str:
        """Raise if a later run is wrong. Return why each repeat must start afresh, if it must."""
        judge = self.judge(loader, request, request.baseline_name, again=True)
        traits, plan = judge.traits, loader.plans[0]

        def verify(outputs: Arrays) -> None:
            loader.progress.on_host("comparing the outputs")
            if not all(_same_bytes(outputs[name], first[name]) for name in first):
                judge.judge(outputs, request.base_accuracy)

        base = Traits(request.base, loader.modules) if request.base else None
        repeats.check_for_races(loaded, traits, base, verify, took)
        if plan.restored:
            return ""
        try:
            repeats.check_for_state(loaded, traits, loader.contents, verify)
        except ChildFaultError as error:
            if error.fault.kind == "wrong" and repeats.declares_state(plan):
                return error.fault.text
            raise
        loaded.check_other_buffers()
        return "a repeat is much quicker for what the last one left" if repeats.takes_shortcut(loaded, traits) else ""

    def _probe(self, loaded: GuardedPlan, loader: PlanLoader, request: CheckRequest, probe: Probe) -> None:
        """Raise if the plan is wrong on a probe's inputs, unless what is expected of them is not finite."""
        altered = replace(loader, contents=loader.contents.altered(probe.alteration))
        checker = self._probes.setdefault(probe.name, Checker())

        def judge_of(sides: PlanLoader) -> Judge:
            return checker.judge(sides, request, request.baseline_name)

        def fault_of(judge: Judge, run: Callable[[], Arrays]) -> ChildFaultError | None:
            try:
                outputs = run()
                loader.progress.on_host("comparing the outputs")
                judge.judge(outputs, {}) if probe.judges_values else judge.check_finite(outputs)
            except ChildFaultError as error:
                if error.fault.kind != "wrong":
                    raise
                return error
            return None

        def run_head() -> Arrays:
            loaded.write(altered.contents.for_device(loader.plans[0]))
            return loaded.outputs()

        try:
            if probe.is_screened and not fault_of(judge_of(_without_references(altered)), run_head):
                return
            if not (judge := judge_of(altered)).is_defined() or not (fault := fault_of(judge, run_head)):
                return
            if probe.follows_base and fault_of(
                judge_of(replace(altered, plans=altered.plans[1:2])), partial(altered.outputs, 1)
            ):
                return
        except InputError:  # An expression of the manifest has no value on these inputs.
            return
        loader.progress.on_host("comparing the outputs")
        with repeats.explained("probe", f"on inputs that are {probe.name}"):
            raise fault

    def _references_of(self, loader: PlanLoader) -> dict[str, Reference]:
        plan, draw = loader.plans[0], loader.contents.draw
        texts = {buffer: text for buffer in plan.outputs if (text := plan.check.references.get(buffer.name))}
        keys = {buffer: (meaning(plan, text), math.prod(buffer.shape), draw) for buffer, text in texts.items()}
        self._references = {key: known for key, known in self._references.items() if key in keys.values()}
        for buffer, key in keys.items():
            if key not in self._references:
                loader.progress.on_host("computing the reference")
                self._references[key] = Reference(loader.contents.expression(plan, texts[buffer], buffer))
        return {buffer.name: self._references[key] for buffer, key in keys.items()}

    def _baseline(self, loader: PlanLoader, arm: int, name: str) -> Baseline:
        def outputs(alteration: Alteration | None) -> Arrays:
            if alteration:
                found = replace(loader, contents=loader.contents.altered(alteration)).outputs(arm)
            elif (key := _outputs_key(loader, arm)) in self._outputs:
                found = self._outputs[key]
            else:
                wanted = {_outputs_key(loader, other) for other in range(len(loader.plans))}
                self._outputs = {other: kept for other, kept in self._outputs.items() if other in wanted}
                found = self._outputs[key] = loader.outputs(arm)
            loader.progress.on_host("comparing the outputs")
            return found

        @cache
        def packed_size(output: str) -> int | None:
            size = holes.packed_size(loader, arm, output)
            loader.progress.on_host("comparing the outputs")
            return size

        return Baseline(name, Traits(loader.plans[arm], loader.modules), outputs, packed_size)


class Rechecker:
    """This checks the outputs that timed repeats leave. Those equal to the checked ones need only a checksum."""

    def __init__(self, checker: Checker, loader: PlanLoader, request: SampleRequest) -> None:
        self._checker, self._loader, self._request = checker, loader, request
        self._start, self._spent = time.monotonic(), 0.0
        self._seen: set[int] = set()

    def __call__(self, arm: int, loaded: LoadedPlan) -> None:
        loader, start = self._loader, time.monotonic()
        is_due = arm not in self._seen or self._spent < RECHECKING * (start - self._start)
        if not is_due or not self._request.fingerprints or loader.plans[arm].check.external:
            return
        self._seen.add(arm)
        outputs = loaded.last_outputs()
        if fingerprint(outputs) != self._request.fingerprints[arm]:
            sides = replace(loader, plans=[loader.plans[arm], *loader.plans[: min(arm, 1)]])
            name = "base" if self._request.base else "the first variant"
            try:
                with repeats.explained("timed", "it was right at first, and not after timed repeats"):
                    self._checker.judge(sides, self._request, name, again=True).judge(outputs, {})
            finally:
                loader.progress.on_host("comparing the outputs", arm)  # A fault belongs to the last step's arm.
        self._spent += time.monotonic() - start


def fingerprint(outputs: Arrays) -> int:
    flats = (outputs[name].reshape(-1).view(np.uint8).data for name in sorted(outputs))
    parts = (flat[start : start + CHECKSUMMED] for flat in flats for start in range(0, len(flat), CHECKSUMMED))
    return zlib.crc32(np.array(spread(zlib.crc32, parts), np.uint32).data)


def _without_references(loader: PlanLoader) -> PlanLoader:
    plans = [plan.model_copy(update={"check": plan.check.with_references({})}) for plan in loader.plans]
    return replace(loader, plans=plans)


def _same_bytes(left: np.ndarray, right: np.ndarray) -> bool:
    bits = f"<u{math.gcd(left.nbytes, 8)}"
    first, second = (array.reshape(-1).view(np.uint8).view(bits) for array in (left, right))
    return not find(first.size, lambda block: first[block] != second[block]).count


def _outputs_key(loader: PlanLoader, arm: int) -> Hashable:
    return loader.plans[arm].digest, loader.engine.name, loader.contents.draw


def _coarsest_of(precisions: list[Precision]) -> Precision:
    return Precision(*(min(forms, key=lambda form: form.bits) for forms in zip(*precisions, strict=True)))


def _inherited(base: Traits, head: Traits) -> Precision:
    """Return base's precision. A head whose outputs have a coarser type than base's may also compute in that type."""
    old, new = ({buffer.name: buffer.encoding or buffer.dtype for buffer in side.plan.outputs} for side in (base, head))
    before, after = (coarsest(map(types.__getitem__, old.keys() & new.keys()), "f64") for types in (old, new))
    if after.bits >= before.bits:
        return base.precision
    lowered = Precision(*(max(form, after, key=lambda form: form.bits) for form in head.precision))
    return _coarsest_of([base.precision, lowered])


def _is_whole(judge: Judge, buffer: Buffer) -> bool:
    return buffer.name in judge.references and judge.references[buffer.name].sample is None


def _note(buffer: Buffer, judge: Judge, baseline_name: str) -> str:
    """Return what was left unchecked of an output, if anything."""
    name, has_baseline = buffer.name, buffer.name in judge.baselines
    if reference := judge.references.get(name):
        rest = f"against {baseline_name}'s output" if has_baseline else "only for NaN and unwritten elements"
        sampled = f"{reference.values.size:,} of {math.prod(buffer.shape):,} elements"
        note = f"{name} was checked against the reference on a sample of {sampled}, and elsewhere {rest}"
        return "" if reference.sample is None else note
    if has_baseline:
        return ""
    why = f", and {baseline_name}'s buffers differ" if baseline_name else ""
    return f"{name} was not checked against anything, only for NaN and unwritten elements: it has no reference{why}"
