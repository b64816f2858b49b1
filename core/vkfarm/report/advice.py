"""What to do about a kernel whose change gains on some devices and loses on others."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from vkfarm.manifest.overrides import Keys, everywhere, overrides
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Result, Verdict
from vkfarm.report.model import FAULTS, Report

_NO_LOSS = (Verdict.FASTER, Verdict.SAME, Verdict.UNCHANGED)

Case = dict[str, Result]
"""One case's results on one pool, by variant."""
Cases = dict[int, dict[str, Case]]
"""A kernel's results, by the pool's place in the report and then by case."""


@dataclass(frozen=True)
class Advice:
    kernel: str
    gainers: list[str]
    """Those that gain in some case and lose in none."""
    losers: list[str]
    variant: str = ""
    """The variant to select, of which `gainers` and `losers` then tell. Without one, they tell of `default`."""
    manifest: str = ""
    """The overrides to paste, where any can do it."""


def advice(report: Report) -> Iterator[Advice]:
    kernels: dict[str, Cases] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for place, pool in enumerate(report.pools):
        for result in pool.results if pool.state == "done" else ():
            kernels[result.kernel][place][result.case][result.variant] = result
    for kernel, cases in sorted(kernels.items()):
        if given := _advise(report, kernel, cases):
            yield given


def _advise(report: Report, kernel: str, cases: Cases) -> Advice | None:
    disputed = _disputed(cases)
    if not disputed:
        return None
    losers = _having(cases, Verdict.SLOWER, disputed)
    if variant := _safe_variant(cases):
        gainers = _names(report, _having(cases, Verdict.FASTER, variant), cases)
        return Advice(kernel, gainers, [], variant, everywhere(kernel, variant))
    winners = _having(cases, Verdict.FASTER, disputed) - losers
    if disputed == DEFAULT:
        wanted = {place: _ways_back(cases[place]) for place in losers}
    else:
        wanted = {place: _ways_on(cases[place], disputed, place in winners) for place in cases}
    by_pool = {report.pools[place].pool.key: ways for place, ways in wanted.items()}
    manifest = overrides(kernel, by_pool, [report.pools[place].pool for place in cases]) if all(wanted.values()) else ""
    variant = "" if disputed == DEFAULT else disputed
    return Advice(kernel, _names(report, winners, cases), _names(report, losers, cases), variant, manifest)


def _disputed(cases: Cases) -> str:
    """`default` if pools disagree on it; or, while that has not moved, the most promising variant on which they do."""
    every = [case for by_case in cases.values() for case in by_case.values()]
    verdicts = {case[DEFAULT].verdict for case in every if DEFAULT in case}
    if verdicts.intersection(FAULTS):
        return ""
    if verdicts & {Verdict.SLOWER, Verdict.FASTER}:
        return DEFAULT if _disagree(cases, DEFAULT) else ""
    timed = [each for case in every for each in case.values() if each.verdict == Verdict.FASTER]
    faulty = {each.variant for case in every for each in case.values() if each.verdict in FAULTS}
    variants = dict.fromkeys(each.variant for each in sorted(timed, key=lambda each: (each.change or 0, each.variant)))
    return next((variant for variant in variants if variant not in faulty and _disagree(cases, variant)), "")


def _against_old_default(case: Case, variant: str) -> Result | None:
    """The result that sets this variant against what `default` was. Its own is usually against its own past."""
    default, own = case.get(DEFAULT), case.get(variant)
    if default is None or own is None or variant == DEFAULT:
        return default if variant == DEFAULT else None
    if default.base_plan is None or own.head_plan is None or own.verdict not in (*_NO_LOSS, Verdict.SLOWER):
        return None
    if own.head_plan == default.base_plan:
        return own.model_copy(update={"verdict": Verdict.UNCHANGED, "change": None})
    if own.head_plan == default.head_plan:
        return default
    return own if own.base_plan == default.base_plan else None


def _having(cases: Cases, verdict: Verdict, variant: str) -> set[int]:
    return {
        place
        for place, by_case in cases.items()
        for case in by_case.values()
        if (result := _against_old_default(case, variant)) and result.verdict == verdict
    }


def _disagree(cases: Cases, variant: str) -> bool:
    """One pool loses, and another only gains, or gains in that very case."""
    losers = _having(cases, Verdict.SLOWER, variant)
    if losers and _having(cases, Verdict.FASTER, variant) - losers:
        return True
    results = [_against_old_default(case, variant) for by_case in cases.values() for case in by_case.values()]
    faster = {result.case for result in results if result and result.verdict == Verdict.FASTER}
    return any(result.case in faster for result in results if result and result.verdict == Verdict.SLOWER)


def _safe_variant(cases: Cases) -> str:
    """Of the variants that are known not to lose in any case on any pool, the one with the largest gain."""
    every = [case for by_case in cases.values() for case in by_case.values() if DEFAULT in case]
    gains = {}
    for variant in every[0].keys() - {DEFAULT}:
        results = [result for case in every if (result := _against_old_default(case, variant))]
        verdicts = {result.verdict for result in results}
        if len(results) == len(every) and verdicts.issubset(_NO_LOSS) and Verdict.FASTER in verdicts:
            gains[variant] = min(result.change or 0 for result in results)
    return min(sorted(gains), key=gains.__getitem__, default="")


def _ways_back(by_case: dict[str, Case]) -> dict[str, Keys]:
    """For each case of a losing pool, the keys that restore base, or none to keep head. Empty if a loss would stay."""
    cases = {name: case for name, case in by_case.items() if DEFAULT in case}
    ways = {name: _way_back(case) for name, case in cases.items()}
    verdicts = {name: case[DEFAULT].verdict for name, case in cases.items()}
    first = next(iter(ways.values()))
    if first and all(way == first for way in ways.values()) and Verdict.FASTER not in verdicts.values():
        return ways
    if any(verdicts[name] == Verdict.SLOWER and not way for name, way in ways.items()):
        return {}
    return {name: way if verdicts[name] == Verdict.SLOWER else {} for name, way in ways.items()}


def _way_back(case: Case) -> Keys:
    """The variant that is the old default, else the old parameters, else a variant that is no slower than it."""
    results = {variant: _against_old_default(case, variant) for variant in sorted(case.keys() - {DEFAULT})}
    sound = {variant: result.verdict for variant, result in results.items() if result and result.verdict in _NO_LOSS}
    equal = [variant for variant, verdict in sound.items() if verdict == Verdict.UNCHANGED]
    if not equal and case[DEFAULT].undo:
        return case[DEFAULT].undo
    return {"variant": [*equal, *sound][0]} if sound else {}


def _ways_on(by_case: dict[str, Case], variant: str, only_gains: bool) -> dict[str, Keys]:
    """For each case of a pool, the keys that select a variant where that is worth it."""
    worthy = _NO_LOSS if only_gains else (Verdict.FASTER,)
    results = {name: _against_old_default(case, variant) for name, case in by_case.items()}
    return {name: {"variant": variant} if each and each.verdict in worthy else {} for name, each in results.items()}


def _names(report: Report, places: set[int], cases: Cases) -> list[str]:
    """A vendor is named only where all its devices are meant."""
    labels, names = report.labels(), []
    for place in sorted(places):
        each = report.pools[place]
        kin = {other for other in cases if report.pools[other].pool.vendor == each.pool.vendor}
        names.append(each.family if kin <= places and not each.pool.software else labels[place])
    return list(dict.fromkeys(names))
