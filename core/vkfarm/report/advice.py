"""What to do about a kernel whose change gains on some devices and loses on others."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from vkfarm.report.model import Report
from vkfarm.report.overrides import Keys, everywhere, overrides
from vkfarm.result import DEFAULT, Result, Verdict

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
    """One that loses nowhere; `gainers` are then its own."""
    manifest: str = ""
    """The overrides to paste, where any can do it."""


def advice(report: Report) -> Iterator[Advice]:
    kernels: dict[str, Cases] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for place, pool in enumerate(report.pools):
        for result in pool.results if pool.state == "done" else ():
            kernels[result.kernel][place][result.case][result.variant] = result
    for kernel, cases in sorted(kernels.items()):
        losers = _having(cases, Verdict.SLOWER, DEFAULT)
        gainers = _having(cases, Verdict.FASTER, DEFAULT)
        if not losers or not gainers or len(losers | gainers) == 1:
            continue
        if variant := _safe_variant(cases):
            winners = _names(report, _having(cases, Verdict.FASTER, variant), cases)
            yield Advice(kernel, winners, _names(report, losers, cases), variant, everywhere(kernel, variant))
        elif gainers - losers or _disagree(cases):
            wanted = {report.pools[place].pool.key: _ways_back(cases[place]) for place in losers}
            pools = [report.pools[place].pool for place in cases]
            manifest = overrides(kernel, wanted, pools) if all(wanted.values()) else ""
            yield Advice(kernel, _names(report, gainers - losers, cases), _names(report, losers, cases), "", manifest)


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


def _disagree(cases: Cases) -> bool:
    """Whether one case is faster on one pool and slower on another."""
    defaults = [case[DEFAULT] for by_case in cases.values() for case in by_case.values() if DEFAULT in case]
    faster = {result.case for result in defaults if result.verdict == Verdict.FASTER}
    return any(result.case in faster for result in defaults if result.verdict == Verdict.SLOWER)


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
    if case[DEFAULT].undo:
        return case[DEFAULT].undo
    results = {variant: _against_old_default(case, variant) for variant in sorted(case.keys() - {DEFAULT})}
    sound = {variant: result for variant, result in results.items() if result and result.verdict in _NO_LOSS}
    variant = min(sound, key=lambda name: sound[name].verdict != Verdict.UNCHANGED, default="")
    return {"variant": variant} if variant else {}


def _names(report: Report, places: set[int], cases: Cases) -> list[str]:
    """A vendor is named only where all its devices are meant."""
    labels, names = report.labels(), []
    for place in sorted(places):
        each = report.pools[place]
        kin = {other for other in cases if report.pools[other].pool.vendor == each.pool.vendor}
        names.append(each.pool.vendor + each.mark if kin <= places and not each.pool.software else labels[place])
    return list(dict.fromkeys(names))
