"""This module checks whether a plan's outputs are right."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from vkfarm.arrays.expression import Expression
from vkfarm.arrays.lazy import Array, Index
from vkfarm.errors import InputError
from vkfarm.model.plan import Buffer, Plan
from vkfarm_worker.engines.interface import Arrays, LoadedPlan
from vkfarm_worker.runners.shader.child.contents import is_poisoned, meaning, poison
from vkfarm_worker.runners.shader.child.differences import find, mismatches, rms, tolerance_of
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import BASELINE_IS_WRONG, ChildFault, ChildFaultError


@dataclass(frozen=True)
class Reference:
    expression: Expression
    sample: Index | None
    values: Array
    scale: float

    def picked(self, got: Array) -> Array:
        return got if self.sample is None else got.reshape(self.expression.shape)[np.ix_(*self.sample)].ravel()

    def offset(self, place: int) -> int:
        """Return the offset in the whole output of the reference's nth value."""
        if self.sample is None:
            return place
        within = np.unravel_index(place, [len(indices) for indices in self.sample])
        index = [indices[at] for indices, at in zip(self.sample, within, strict=True)]
        return int(np.ravel_multi_index(index, self.expression.shape))


class Checker:
    """A checker keeps the references and the baseline's outputs from one arm of a measurement to the next."""

    def __init__(self) -> None:
        self._references: dict[Hashable, Reference] = {}
        self._baseline_output: dict[tuple[str, str], Arrays] = {}

    def forget(self) -> None:
        self._references, self._baseline_output = {}, {}

    def check(self, loader: PlanLoader, loaded: LoadedPlan, baseline_name: str) -> list[str]:
        """Raise if the first plan is wrong. Otherwise return a note for each output that was not fully checked."""
        plan = loader.plans[0]
        if len(loader.plans) == 1:
            self._baseline_output = {}
        outputs = loaded.outputs()
        references = self._references_of(loader)
        notes = []
        for buffer in _outputs(plan):
            output = _Output(plan, buffer, outputs[buffer.name].reshape(-1), references.get(buffer.name))
            output.check_written(loader)
            loader.progress.on_host("comparing the outputs")
            if reference := output.reference:
                output.check_against(reference)
                if reference.sample is None:
                    continue
            if has_baseline := len(loader.plans) > 1 and _alike(plan, loader.plans[1], buffer):
                theirs = self._baseline_outputs(loader)[buffer.name].reshape(-1)
                loader.progress.on_host("comparing the outputs")
                output.check_beside(theirs, baseline_name)
            notes.append(output.note(baseline_name, has_baseline))
        if notes and len(loader.plans) == 1:
            self._baseline_output = {(plan.digest, loader.engine.name): outputs}
        return list(filter(None, notes)) if _outputs(plan) else ["no buffer is an output, so nothing was checked"]

    def _references_of(self, loader: PlanLoader) -> dict[str, Reference]:
        plan = loader.plans[0]
        texts = {buffer: text for buffer in _outputs(plan) if (text := plan.check.references.get(buffer.name))}
        keys = {buffer: (meaning(plan, text), math.prod(buffer.shape)) for buffer, text in texts.items()}
        self._references = {key: known for key, known in self._references.items() if key in keys.values()}
        for buffer, key in keys.items():
            if key not in self._references:
                loader.progress.on_host("computing the reference")
                self._references[key] = _reference(loader.contents.expression(plan, texts[buffer], buffer))
        return {buffer.name: self._references[key] for buffer, key in keys.items()}

    def _baseline_outputs(self, loader: PlanLoader) -> Arrays:
        if (key := (loader.plans[1].digest, loader.engine.name)) not in self._baseline_output:
            self._baseline_output = {key: loader.outputs(1)}
        return self._baseline_output[key]


def _outputs(plan: Plan) -> list[Buffer]:
    return [buffer for buffer in plan.buffers if buffer.role == "output"]


def _reference(expression: Expression) -> Reference:
    sample = expression.sample()
    values = expression.compute(sample).ravel()
    if undefined := find(values.size, lambda block: np.isnan(values[block])).count:
        raise InputError(
            f"the reference `{expression.text}` is NaN in {undefined:,} of {values.size:,} elements; "
            "give its inputs a `range` on which it is defined"
        )
    return Reference(expression, sample, values, rms(values))


def _alike(plan: Plan, baseline: Plan, output: Buffer) -> bool:
    """Return whether both plans have this output, and draw the same numbers for the inputs that both have."""

    def drawn(buffer: Buffer) -> Hashable:
        return math.prod(buffer.shape), buffer.range, buffer.dtype[0] == "f" or buffer.dtype

    theirs = {buffer.name: buffer for buffer in baseline.buffers}
    shared = [
        (buffer, theirs[buffer.name]) for buffer in plan.buffers if buffer.name in theirs and buffer.role != "scratch"
    ]
    random = [pair for pair in shared if not any(buffer.value or buffer.content for buffer in pair)]
    sizes = {buffer.name: math.prod(buffer.shape) for buffer in _outputs(baseline)}
    return sizes.get(output.name) == math.prod(output.shape) and all(drawn(a) == drawn(b) for a, b in random)


@dataclass(frozen=True)
class _Output:
    plan: Plan
    buffer: Buffer
    got: Array
    reference: Reference | None

    def check_written(self, loader: PlanLoader) -> None:
        """Raise if any element is unwritten or NaN, whether or not the reference covers it."""
        got, floats = self.got, self.got.dtype.kind == "f"
        if is_poisoned(self.buffer):
            bits = f"<u{got.itemsize}"
            pattern = poison(self.buffer.dtype).view(bits)
            left = find(got.size, lambda block: got[block].view(bits) == pattern)
            if left.count and not floats:
                again = loader.outputs(0, other_poison=True)[self.buffer.name].reshape(-1)
                other = poison(self.buffer.dtype, other=True)
                left = find(got.size, lambda block: (got[block].view(bits) == pattern) & (again[block] == other))
            if left.count:
                hint = " (an output that the kernel adds to needs `zeroed`)" if left.count == got.size else ""
                self._wrong("unwritten", left.offsets[0], "was never written", left.count, "are unwritten" + hint)
        if floats and (nans := find(got.size, lambda block: np.isnan(got[block]))).count:
            self._wrong("nan", nans.offsets[0], "is NaN", nans.count, "are NaN")

    def check_against(self, reference: Reference) -> None:
        tolerance = self._tolerance(reference.values)
        found = mismatches(reference.picked(self.got), reference.values, tolerance, reference.scale)
        if found.count:
            offset = reference.offset(found.offsets[0])
            among = f"{reference.values.size:,} sampled" if reference.sample is not None else ""
            self._wrong("value", offset, f"is {self.got[offset]!s}", found.count, _differ(tolerance), among)

    def check_beside(self, theirs: Array, name: str) -> None:
        """Compare with the baseline's output.

        Where the two differ, a reference says which is wrong. Each may be a tolerance away from the truth.
        """
        tolerance = self._tolerance(theirs)
        if not (reference := self.reference):
            if (found := mismatches(self.got, theirs, tolerance, rms(theirs))).count:
                at = found.offsets[0]
                state = f"is {self.got[at]!s}, expected {theirs[at]!s} as in {name}'s output"
                self._wrong("value", at, state, found.count, _differ(tolerance))
            return
        found = mismatches(self.got, theirs, tolerance and 2 * tolerance, reference.scale)
        truths = {at: reference.expression.at(at) for at in found.offsets}
        for way, values in (("value", self.got), (BASELINE_IS_WRONG, theirs)):
            for at, truth in truths.items():
                if mismatches(values[at : at + 1], truth, self._tolerance(truth), reference.scale).count:
                    self._wrong(way, at, f"is {values[at]!s}", found.count, "differ between the two sides")

    def note(self, baseline_name: str, has_baseline: bool) -> str:
        name = self.buffer.name
        if self.reference:
            rest = f"against {baseline_name}'s output" if has_baseline else "only for NaN and unwritten elements"
            sampled = f"{self.reference.values.size:,} of {self.got.size:,} elements"
            return f"{name} was checked against the reference on a sample of {sampled}, and elsewhere {rest}"
        if has_baseline:
            return ""
        why = f", and {baseline_name}'s buffers differ" if baseline_name else ""
        return f"{name} was not checked against anything, only for NaN and unwritten elements: it has no reference{why}"

    def _tolerance(self, expected: Array) -> float | None:
        if self.got.dtype.kind == "f":
            return tolerance_of(self.plan)
        return self.plan.check.tolerance if expected.dtype.kind == "f" else None

    def _wrong(self, way: str, offset: int, state: str, count: int, states: str, among: str = "") -> NoReturn:
        index = ", ".join(map(str, np.unravel_index(offset, self.buffer.shape)))
        if self.reference:
            truth = self.reference.expression.at(offset)[0]
            with np.errstate(all="ignore"):
                state += (
                    f", expected {truth.astype(self.got.dtype) if truth.dtype.kind == self.got.dtype.kind else truth!s}"
                )
        text = f"{self.buffer.name}[{index}] {state}; {count:,} of {among or f'{self.got.size:,}'} elements {states}"
        raise ChildFaultError(ChildFault(kind="wrong", text=text, way=way, count=count))


def _differ(tolerance: float | None) -> str:
    return "differ" if tolerance is None else f"differ by more than the tolerance of {tolerance:g}"
