"""Advice for a kernel whose change gains on some devices and loses on others."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from vkfarm.manifest.overrides import OverrideKeys, all_of, as_table, cases_condition, pools_condition
from vkfarm.model import limits
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Pool
from vkfarm.model.result import Result, Verdict
from vkfarm.report.model import Report
from vkfarm.util.text import listed

CaseResults = dict[str, Result]
"""One case's results on one pool, by variant."""
KernelResults = dict[int, dict[str, CaseResults]]
"""A kernel's results, by the pool's index in the report and then by case."""
Choices = dict[str, OverrideKeys]
"""What one pool should run, by case. A case with no keys stays as it is."""


@dataclass(frozen=True)
class Advice:
    kernel: str
    gainers: list[str]
    """The devices that gain in some case and lose in none."""
    losers: list[str]
    variant: str = ""
    """The variant to select, to which `gainers` and `losers` then refer. Without one, they refer to `default`."""
    overrides: tuple[OverrideKeys, ...] = ()
    """The overrides that follow the advice. There are none where no condition picks out the devices or cases."""

    @property
    def manifest(self) -> str:
        """Return the overrides as tables for the end of the manifest."""
        return "\n\n".join(as_table(self.kernel, override) for override in self.overrides)

    def words(self, device: Callable[[str], str] = str, variant: Callable[[str], str] = str) -> str:
        """Return the advice as prose that leads up to `manifest`. The two functions format the names in it."""
        gainers, losers = (listed([device(name) for name in names]) for names in (self.gainers, self.losers))
        scope = f"for {gainers} only" if gainers else "only for the cases that gain"
        if not self.variant:
            text, purpose = f"keep this {scope}.", f"To undo the loss on {losers}"
        elif losers:
            text = f"use the variant {variant(self.variant)} {scope}."
            purpose = f"To select it without the loss on {losers}"
        else:
            text = f"use the variant {variant(self.variant)}. It is faster on {gainers}, and lost on no device here."
            purpose = "To select it"
        if self.overrides:
            return f"{text} {purpose}, add this to the end of the manifest:"
        return f"{text} It loses on {losers}. With the old code and the new as two variants, an override can choose."


def advice(report: Report) -> Iterator[Advice]:
    kernels: dict[str, KernelResults] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for index, pool in enumerate(report.pools):
        for result in pool.results if pool.state == "done" else ():
            kernels[result.kernel][index][result.case][result.variant] = result
    for kernel, results in sorted(kernels.items()):
        if given := _advise(report, kernel, results):
            yield given


def _advise(report: Report, kernel: str, results: KernelResults) -> Advice | None:
    disputed = _disputed_variant(results)
    if not disputed:
        return None
    if variant := _safe_variant(results):
        gainers = _names(report, _pools_with(results, Verdict.FASTER, variant), results)
        return Advice(kernel, gainers, [], variant, ({"variant": variant},))
    losers = _pools_with(results, Verdict.SLOWER, disputed)
    winners = _pools_with(results, Verdict.FASTER, disputed) - losers
    if disputed == DEFAULT:
        wanted = {index: _reverts(results[index]) for index in losers}
    else:
        wanted = {index: _selections(results[index], disputed, index in winners) for index in results}
    overrides = _overrides(wanted, {index: report.pools[index].pool for index in results})
    variant = "" if disputed == DEFAULT else disputed
    return Advice(kernel, _names(report, winners, results), _names(report, losers, results), variant, overrides)


def _all_cases(results: KernelResults) -> list[CaseResults]:
    return [case for cases in results.values() for case in cases.values()]


def _disputed_variant(results: KernelResults) -> str:
    """Return `default` if pools disagree on it, or else the most promising variant on which they do."""
    cases = _all_cases(results)
    verdicts = {case[DEFAULT].verdict for case in cases if DEFAULT in case}
    if any(verdict.is_new_fault for verdict in verdicts):
        return ""
    if any(verdict.is_change for verdict in verdicts):
        return DEFAULT if _pools_disagree(results, DEFAULT) else ""
    flat = [result for case in cases for result in case.values()]
    faulty = {result.variant for result in flat if result.verdict.is_new_fault}
    gains = sorted((result.change or 0, result.variant) for result in flat if result.verdict is Verdict.FASTER)
    variants = dict.fromkeys(variant for _, variant in gains if variant not in faulty)
    return next((variant for variant in variants if _pools_disagree(results, variant)), "")


def _against_old_default(case: CaseResults, variant: str) -> Result | None:
    """Return the result that compares a variant with base's `default`. Its own usually compares it with its past."""
    default, own = case.get(DEFAULT), case.get(variant)
    if default is None or own is None or variant == DEFAULT:
        return default if variant == DEFAULT else None
    if default.base_plan is None or own.head_plan is None or not (own.verdict.is_change or own.verdict.is_steady):
        return None
    if own.head_plan == default.base_plan:
        return own.model_copy(update={"verdict": Verdict.UNCHANGED, "change": None})
    if own.head_plan == default.head_plan:
        return default
    return own if own.base_plan == default.base_plan else None


def _pools_with(results: KernelResults, verdict: Verdict, variant: str) -> set[int]:
    return {
        index
        for index, cases in results.items()
        for case in cases.values()
        if (result := _against_old_default(case, variant)) and result.verdict is verdict
    }


def _pools_disagree(results: KernelResults, variant: str) -> bool:
    """Return whether one pool loses while another only gains, or gains in that very case."""
    losers = _pools_with(results, Verdict.SLOWER, variant)
    if losers and _pools_with(results, Verdict.FASTER, variant) - losers:
        return True
    compared = [result for case in _all_cases(results) if (result := _against_old_default(case, variant))]
    faster = {result.case for result in compared if result.verdict is Verdict.FASTER}
    return any(result.case in faster for result in compared if result.verdict is Verdict.SLOWER)


def _safe_variant(results: KernelResults) -> str:
    """Return the variant with the largest gain, among those known not to lose in any case on any pool."""
    cases = [case for case in _all_cases(results) if DEFAULT in case]
    gains = {}
    for variant in cases[0].keys() - {DEFAULT}:
        compared = [result for case in cases if (result := _against_old_default(case, variant))]
        safe = len(compared) == len(cases) and all(result.verdict.is_no_slower for result in compared)
        if safe and any(result.verdict is Verdict.FASTER for result in compared):
            gains[variant] = min(result.change or 0 for result in compared)
    return min(sorted(gains), key=gains.__getitem__, default="")


def _reverts(results: dict[str, CaseResults]) -> Choices:
    """Return the choices that restore base's speed on a losing pool, or none at all if a loss would remain."""
    cases = {name: case for name, case in results.items() if DEFAULT in case}
    reverts = {name: _revert(case) for name, case in cases.items()}
    verdicts = {name: case[DEFAULT].verdict for name, case in cases.items()}
    first = next(iter(reverts.values()))
    if first and all(keys == first for keys in reverts.values()) and Verdict.FASTER not in verdicts.values():
        return reverts
    if any(verdicts[name] is Verdict.SLOWER and not keys for name, keys in reverts.items()):
        return {}
    return {name: keys if verdicts[name] is Verdict.SLOWER else {} for name, keys in reverts.items()}


def _revert(case: CaseResults) -> OverrideKeys:
    """Select the variant that is the old default, or else the old parameters, or else a variant that is no slower."""
    results = {variant: _against_old_default(case, variant) for variant in sorted(case.keys() - {DEFAULT})}
    safe = {variant: result.verdict for variant, result in results.items() if result and result.verdict.is_no_slower}
    equal = [variant for variant, verdict in safe.items() if verdict is Verdict.UNCHANGED]
    if not equal and (undo := case[DEFAULT].undo):
        return {name: dict(sorted(value.items())) if isinstance(value, dict) else value for name, value in undo.items()}
    return {"variant": [*equal, *safe][0]} if safe else {}


def _selections(cases: dict[str, CaseResults], variant: str, only_gains: bool) -> Choices:
    """Select a variant where it gains. On a pool where it only gains, select it wherever it is no slower."""

    def is_worthwhile(result: Result | None) -> bool:
        return result is not None and (result.verdict.is_no_slower if only_gains else result.verdict is Verdict.FASTER)

    return {
        name: {"variant": variant} if is_worthwhile(_against_old_default(case, variant)) else {}
        for name, case in cases.items()
    }


def _overrides(wanted: Mapping[int, Choices], pools: Mapping[int, Pool]) -> tuple[OverrideKeys, ...]:
    """Return the overrides that make these choices and change nothing else, or none if that cannot be done."""
    if not all(wanted.values()):
        return ()
    takers: dict[tuple[str, str | None], list[Pool]] = defaultdict(list)
    for index, choices in sorted(wanted.items()):
        cases: dict[str, list[str]] = defaultdict(list)
        for case, keys in choices.items():
            if keys:
                cases[json.dumps(keys)].append(case)
        for spelt in sorted(cases):
            takers[spelt, cases_condition(cases[spelt], choices)].append(pools[index])
    overrides = []
    for (spelt, for_cases), chosen in takers.items():
        for_pools = pools_condition(chosen, list(pools.values()))
        if for_pools is None or for_cases is None:
            return ()
        overrides.append({"when": all_of(for_pools, for_cases), **json.loads(spelt)})
    too_long = any(len(override["when"]) > limits.EXPRESSION_CHARACTERS for override in overrides)
    return () if too_long else tuple(overrides)


def _names(report: Report, indices: set[int], results: KernelResults) -> list[str]:
    """Name the pools. A vendor is named only where all its devices are meant."""
    labels, names = report.labels(), []
    for index in sorted(indices):
        part = report.pools[index]
        same_vendor = {other for other in results if report.pools[other].pool.vendor == part.pool.vendor}
        names.append(part.family if same_vendor <= indices and not part.pool.software else labels[index])
    return list(dict.fromkeys(names))
