"""This module judges one run's outputs, against their references or a baseline's outputs."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.arrays.rounding import Precision
from vkfarm.model.plan import Buffer, Check
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.runners.shader.child.check import holes, sensitivity
from vkfarm_worker.runners.shader.child.check.differences import (
    Allowance,
    Differences,
    ErrorSummary,
    find,
    rms,
    summarise_errors,
    worst,
)
from vkfarm_worker.runners.shader.child.check.elements import Elements, decode
from vkfarm_worker.runners.shader.child.check.reference import CHEAP_WORK, THOROUGH_WORK, Reference
from vkfarm_worker.runners.shader.child.check.traits import Traits
from vkfarm_worker.runners.shader.child.contents import Alteration, is_poisoned, is_random, poison
from vkfarm_worker.runners.shader.child.parts import compared, taken_apart
from vkfarm_worker.runners.shader.messages import BASELINE_IS_WRONG, Accuracy, ChildFault, ChildFaultError

LARGEST_ERROR = 1e30
"""An error has no scale where every expected value is zero. It is then given as this, which JSON can hold."""
CLOSER_LOOK = 16
"""Where a reference is costly, this many elements of each sort that `worst` picks have their allowance worked out."""
BIAS_ULPS = 2.5
BIAS_SAMPLE = 64
NOISE = 16
"""In half precision, an output of `BIAS_SAMPLE` elements may not be scaled as a whole by over `BIAS_ULPS`, nor have
`NOISE` times base's typical error."""


@dataclass(frozen=True)
class Baseline:
    """A baseline is a plan that has passed. It stands in for a missing reference."""

    name: str
    traits: Traits
    outputs: Callable[[Alteration | None], Arrays]
    """This returns its outputs, on the usual inputs or on altered ones."""
    packed_size: Callable[[str], int | None]
    """This runs it again, and returns how many elements of an output it writes, if those are the first."""

    def elements(self, name: str, alteration: Alteration | None = None) -> Elements:
        buffer = next(buffer for buffer in self.traits.plan.buffers if buffer.name == name)
        return decode(buffer, compared(self.traits.plan, self.outputs(alteration))[name], self.traits.fields(buffer))


@dataclass(frozen=True)
class Judge:
    traits: Traits
    precision: Precision
    """The outputs are held to this precision, which is base's where there is a base."""
    references: Mapping[str, Reference]
    baselines: Mapping[str, Baseline]
    with_other_poison: Callable[[], Arrays]

    def judge(self, outputs: Arrays, base_accuracy: Mapping[str, Accuracy]) -> dict[str, Accuracy]:
        """Raise if an output is wrong. Otherwise return the accuracy of each float output that has a reference."""
        accuracies = {}
        for output in self._written(outputs):
            if accuracy := output.check_values(base_accuracy.get(output.buffer.name)):
                accuracies[output.buffer.name] = accuracy
            if output.buffer.unordered:
                output.check_packed(taken_apart(self.traits.plan, outputs)[output.buffer.name].reshape(-1))
        return accuracies

    def check_finite(self, outputs: Arrays) -> None:
        """Raise if any element is unwritten, NaN or infinite."""
        for output in self._written(outputs):
            output.check_finite()

    def is_defined(self, outputs: Arrays | None = None) -> bool:
        """Return whether what is expected is all finite. For lack of a reference or a baseline, `outputs` is."""
        for buffer in self.traits.plan.outputs:
            if reference := self.references.get(buffer.name):
                expected = reference.values
            elif baseline := self.baselines.get(buffer.name):
                expected = baseline.elements(buffer.name).values
            else:
                stored = compared(self.traits.plan, outputs or {})[buffer.name]
                expected = decode(buffer, stored, self.traits.fields(buffer)).values
            if _not_finite(expected).count:
                return False
        return True

    def _written(self, outputs: Arrays) -> Iterator["_Output"]:
        outputs = compared(self.traits.plan, outputs)
        for buffer in self.traits.plan.outputs:
            stored = outputs[buffer.name].reshape(-1)
            output = _Output(self, buffer, decode(buffer, stored, self.traits.fields(buffer)))
            output.check_written(stored)
            yield output


@dataclass(frozen=True)
class _Output:
    judge: Judge
    buffer: Buffer
    got: Elements

    @property
    def _check(self) -> Check:
        return self.judge.traits.plan.check

    @property
    def _reference(self) -> Reference | None:
        return self.judge.references.get(self.buffer.name)

    def check_written(self, stored: Array) -> None:
        """Raise if any element is unwritten or NaN, whether or not the reference covers it."""
        if is_poisoned(self.buffer):
            bits = f"<u{stored.itemsize}"
            pattern = poison(self.buffer.dtype).view(bits)
            left = find(stored.size, lambda block: stored[block].view(bits) == pattern)
            if left.count and (other := poison(self.buffer.dtype, other=True).view(bits)) != pattern:
                again = (
                    compared(self.judge.traits.plan, self.judge.with_other_poison())[self.buffer.name]
                    .reshape(-1)
                    .view(bits)
                )
                left = find(stored.size, lambda block: (stored[block].view(bits) == pattern) & (again[block] == other))
            if left.count:
                hint = " (an output that the kernel adds to needs `zeroed`)" if left.count == stored.size else ""
                hint = hint or " (if that is meant, the output needs `partial`)"
                self._wrong("unwritten", left.first, "was never written", left.count, "are unwritten" + hint)
        values = self.got.values
        if self.got.form and (nans := find(values.size, lambda block: np.isnan(values[block]))).count:
            # A narrow encoding has no room for a payload, so its poison is a NaN like any other.
            state = "NaN or unwritten" if self.buffer.encoding and is_poisoned(self.buffer) else "NaN"
            self._wrong("nan", nans.first, f"is {state}", nans.count, f"are {state}")

    def check_packed(self, unsorted: Array) -> None:
        """Raise if an unordered output goes on past the expected end. Sorting hides the holes that this leaves."""
        end = unsorted.size
        if self._reference:
            end = self._reference.expression.unpadded_size
        elif baseline := self.judge.baselines.get(self.buffer.name):
            theirs = taken_apart(baseline.traits.plan, baseline.outputs(None))[self.buffer.name].reshape(-1)
            if holes.extent(unsorted) > holes.extent(theirs):  # The baseline's last elements may be written zeros.
                end = baseline.packed_size(self.buffer.name) or end
        if (beyond := find(unsorted.size - end, lambda block: unsorted[end:][block] != 0)).count:
            state = f"should have its {end:,} written elements first, and has {beyond.count:,} after them"
            self._wrong_as_a_whole(f"{state}, from element {end + beyond.first:,} on")

    def check_finite(self) -> None:
        if (found := _not_finite(self.got.values)).count:
            self._wrong("value", found.first, f"is {self.got.text(found.first)}", found.count, "are infinite")

    def check_values(self, base: Accuracy | None) -> Accuracy | None:
        reference, baseline = self._reference, self.judge.baselines.get(self.buffer.name)
        accuracy = self._check_against(reference, base) if reference else None
        if baseline and not reference:
            self._check_like(baseline)
        elif baseline and reference and reference.sample is not None:
            self._check_outside_sample(reference, baseline)
        return accuracy

    def _check_against(self, reference: Reference, base: Accuracy | None) -> Accuracy | None:
        got = self.got[reference.offsets]
        scale = reference.scale if got.integers is None else rms(reference.values[~got.integers])
        allowance = self._stated(scale) or self._least()
        found = reference.compare(got, scale, allowance)
        wrong, count = found.suspects, found.count
        if count and self._is_derived:
            wrong, count = self._beyond_rounding(reference, got, found, allowance)
        among = "" if reference.sample is None else f"{got.values.size:,} sampled"
        if count and self._is_judged_by_element:
            at = int(wrong[0] if isinstance(reference.offsets, slice) else reference.offsets[wrong[0]])
            self._wrong("value", at, f"is {self.got.text(at)}", count, self._differ(found, reference.values), among)
        if not self.got.form:
            return None
        self._check_whole(found, "the reference", base)
        return Accuracy(largest=min(found.largest, LARGEST_ERROR), typical=found.typical)

    def _beyond_rounding(
        self, reference: Reference, got: Elements, found: ErrorSummary, allowance: Allowance
    ) -> tuple[Array, int]:
        """Return the first wrong places among the reference's values, and their number."""
        precision, values = self.judge.precision, reference.values
        if reference.work > CHEAP_WORK:
            places = _worst_of(found.suspects, got, values)
            offsets = places if isinstance(reference.offsets, slice) else reference.offsets[places]
            errors = reference.bounded_at(offsets, precision).errors
            wrong = places[allowance.rejects(got[places], values[places], errors)]
            if not wrong.size or reference.work > THOROUGH_WORK:
                return wrong, _scaled(wrong.size, places.size, found.count)
        errors = reference.errors(precision)
        beyond = find(values.size, lambda block: allowance.rejects(got[block], values[block], errors[block]))
        return np.array([beyond.first]), beyond.count

    def _check_outside_sample(self, reference: Reference, baseline: Baseline) -> None:
        """Compare with the baseline's output. Where the two differ most, the reference says which is wrong."""
        theirs = baseline.elements(self.buffer.name)
        if not find(theirs.values.size, lambda block: self.got.values[block] != theirs.values[block]).count:
            return
        allowance = self._stated(reference.scale) or self._least()
        found = summarise_errors(self.got, theirs.values, reference.scale, allowance)
        if self._check.nmse is not None and found.nmse > 4 * self._check.nmse:  # Each may be that far from the truth.
            self._check_whole(found, f"{baseline.name}'s output", None)
        if not found.count or not self._is_judged_by_element:
            return
        offsets = _worst_of(found.suspects, self.got, theirs.values)
        precisions = (self.judge.precision, baseline.traits.precision)
        truths = {precision: reference.bounded_at(offsets, precision) for precision in set(precisions)}
        for way, side, precision in zip(("value", BASELINE_IS_WRONG), (self.got, theirs), precisions, strict=True):
            output, truth = replace(self, got=side), truths[precision]
            allowance = self._stated(reference.scale) or output._least()
            wrong = offsets[allowance.rejects(side[offsets], truth.value, truth.errors if self._is_derived else 0.0)]
            if wrong.size:
                count = _scaled(wrong.size, offsets.size, found.count)
                output._wrong(way, int(wrong[0]), f"is {side.text(wrong[0])}", count, "differ between the two sides")

    def _check_like(self, baseline: Baseline) -> None:
        """Compare with the baseline's output, which is all that there is."""
        theirs, precision = baseline.elements(self.buffer.name), self.judge.precision
        scale = rms(theirs.floats)
        coarser = min((self.got, theirs), key=lambda side: side.form.bits if side.form else 0)
        got = replace(self.got, form=self.got.form and coarser.form)
        stated = self._stated(scale, reaches_integers=got.integers is None)
        found = summarise_errors(got, theirs.values, scale, stated or sensitivity.own_allowance(got, precision))
        wrong, count = found.suspects, found.count
        if count and self._is_derived:
            inputs = [buffer for buffer in baseline.traits.plan.buffers if is_random(buffer)]
            counts = not got.form and any(math.prod(buffer.shape) > 16 * got.values.size for buffer in inputs)
            wrong = wrong[
                sensitivity.unexplained(
                    got[wrong],
                    theirs.values[wrong],
                    scale,
                    precision,
                    sensitivity.nudges_for(inputs, precision, counts),
                    lambda alteration: baseline.elements(self.buffer.name, alteration).values[found.suspects],
                    floor=min(scale, sensitivity.FUNCTION_SCALE) * baseline.traits.approximates,
                )
            ]
            count = _scaled(wrong.size, found.suspects.size, count)
        if count and self._is_judged_by_element:
            at = int(wrong[0])
            state = f"is {self.got.text(at)}, expected {theirs.text(at)} as in {baseline.name}'s output"
            self._wrong("value", at, state, count, self._differ(found, theirs.values, at))
        if got.form:
            self._check_whole(found, f"{baseline.name}'s output", None)

    def _check_whole(self, found: ErrorSummary, against: str, base: Accuracy | None) -> None:
        """Raise if the errors, taken together, are too large. Half precision hides much in each single element."""
        limit, (operations, sums) = self._check.nmse, self.judge.precision
        if limit is not None and found.nmse > limit:
            state = f"has a normalised mean squared error of {found.nmse:.2g} against {against}, over the {limit:g}"
            self._wrong_as_a_whole(f"{state} allowed{_would_pass('nmse', found.nmse)}")
        if not self._is_derived or operations.slack > 1 or self.got.values.size < BIAS_SAMPLE:
            return
        assert self.got.form
        ulp, usual = max(operations.ulp, self.got.form.ulp), base.typical if base else 0.0
        hint = _would_pass("tolerance", found.largest)
        if (base or sums.slack > 1) and found.coherence > 0.5 and abs(found.bias) > max(BIAS_ULPS * ulp, 8 * usual):
            way = "large" if found.bias > 0 else "small"
            self._wrong_as_a_whole(f"is {abs(found.bias):.2%} too {way} throughout, against {against}{hint}")
        if base and found.typical > NOISE * max(usual, ulp / 4):
            self._wrong_as_a_whole(f"has a typical error of {found.typical:.2g}, where base has {usual:.2g}{hint}")

    @property
    def _is_derived(self) -> bool:
        """Return whether the manifest leaves the allowance to vkfarm."""
        return not self.got.form or not self._check.is_stated

    @property
    def _is_judged_by_element(self) -> bool:
        return self._is_derived or self._check.tolerance is not None

    def _stated(self, scale: float, reaches_integers: bool = True) -> Allowance | None:
        tolerance = self._check.tolerance
        return None if tolerance is None else Allowance(tolerance, tolerance * scale, reaches_integers)

    def _least(self) -> Allowance:
        """Return what any element is allowed: the rounding of its stored type, and of a few operations."""
        form = self.judge.precision.operations
        return Allowance((self.got.form.ulp if self.got.form else 0.0) + form.unit * (16 if form.slack > 1 else 1))

    def _differ(self, found: ErrorSummary, expected: Array, at: int | None = None) -> str:
        if expected.dtype.kind != "f" or (at is not None and self.got.is_integer[at]):
            return "differ"
        tolerance, precision = self._check.tolerance, self.judge.precision.operations
        limit = f"{precision.name} arithmetic explains" if tolerance is None else f"the tolerance of {tolerance:g}"
        own = self.judge.traits.precision.operations
        coarser = f" (base computes in {precision.name}, and head in {own.name})" if own.bits < precision.bits else ""
        return f"differ by more than {limit}{coarser}{_would_pass('tolerance', found.largest)}"

    def _wrong_as_a_whole(self, state: str) -> NoReturn:
        text = f"{self.buffer.name} {state}"
        raise ChildFaultError(ChildFault(kind="wrong", text=text, way="whole"))

    def _wrong(self, way: str, offset: int, state: str, count: int, states: str, among: str = "") -> NoReturn:
        index = ", ".join(map(str, np.unravel_index(offset, self.buffer.shape)))
        if self._reference:
            state += f", expected {self.got.text(offset, self._reference.expression.at(offset)[0])}"
        among = among or f"{self.got.values.size:,}"
        text = f"{self.buffer.name}[{index}] {state}; {count:,} of {among} elements {states}"
        raise ChildFaultError(ChildFault(kind="wrong", text=text, way=way))


def _not_finite(values: Array) -> Differences:
    return find(values.size if values.dtype.kind == "f" else 0, lambda block: ~np.isfinite(values[block]))


def _worst_of(suspects: Array, got: Elements, expected: Array) -> Array:
    exact = expected[suspects].astype(np.float64)
    with np.errstate(all="ignore"):
        return worst(suspects, got.values[suspects] - exact, np.abs(exact), CLOSER_LOOK)


def _scaled(wrong: int, examined: int, suspects: int) -> int:
    """Return the number of wrong elements. If only the worst suspects were examined, it is a lower bound."""
    return suspects if wrong == examined else wrong


def _would_pass(key: str, error: float) -> str:
    """Return the advice that names the least setting, of two digits, which allows this error."""
    if not 0 < error < 1e300:
        return ""
    step = 10.0 ** (math.floor(math.log10(error)) - 1)
    return f"; `{key} = {(math.floor(error / step) + 1) * step:.2g}` would pass"
