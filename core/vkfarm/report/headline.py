"""A report in one line: who gains, who loses, and what was not measured."""

from collections import Counter, defaultdict
from collections.abc import Callable

from vkfarm.model.gap import GapKind
from vkfarm.model.result import Result, Verdict
from vkfarm.report.gaps import TITLES, benchmarks_with
from vkfarm.report.model import Report
from vkfarm.util.text import count, listed, shortened

_OUTCOMES = ("wrong", "failed", "faster", "faster and slower", "slower")
_CAVEATS = (
    *(GapKind.LOOSENED, GapKind.CHECK_EDITED, GapKind.UNCHECKED, GapKind.OTHER_PROBLEM),
    *(GapKind.OTHER_REFERENCE, GapKind.UNTIMED_WORK, GapKind.NO_BASE),
)
"""These gaps qualify what was measured. The others are omissions."""


def subject(report: Report) -> str:
    """Return what was run, such as `Run 7, kernels: 1a2b3c4 Load only if in range, against 5d6e7f8`."""
    run = ", ".join(filter(None, [f"Run {report.run}" if report.run else "", report.repo]))
    head = f"{report.head.hash[:7]} {report.head.subject}".strip() if report.head else report.revision
    return ": ".join(filter(None, [run, head + (f", against {report.base.hash[:7]}" if report.base else "")]))


def headline(report: Report) -> str:
    if report.state == "refused":
        return f"refused: {report.error}"
    if report.state == "planning":
        return ": ".join(filter(None, ["planning", report.error or report.summary]))
    parts = [report.summary or _findings(report)]
    if report.state == "cancelled":
        parts.insert(0, "cancelled")
    if running := [label for label, pool in report.labelled_pools() if pool.state == "running"]:
        parts.append(f"still running on {listed(running)}")
    for kind in _CAVEATS:
        if names := benchmarks_with(report, kind):
            parts.append(f"{TITLES[kind]}: {listed(sorted({name.kernel for name in names}), 3)}")
    if gaps := omissions(report):
        parts.append(f"not measured: {', '.join(gaps)}")
    return "; ".join(filter(None, parts))


def omissions(report: Report) -> list[str]:
    """Return a phrase for each kind of thing that the run did not measure."""
    gaps = ["no worker has joined the farm, and the run is kept until one does"] if report.state == "waiting" else []
    if missing := [label for label, pool in report.labelled_pools() if pool.state == "missing"]:
        gaps.append(
            f"the rest on {listed(missing)}" if report.state == "cancelled" else f"{listed(missing)} did not answer"
        )
    results = [result for _, result in report.results()]
    if undecided := {result.benchmark for result in results if result.verdict == Verdict.UNDECIDED}:
        gaps.append(f"{count(len(undecided), 'benchmark')} undecided")
    if lost := {result.benchmark for result in results if result.coverage_lost}:
        gaps.append(f"{count(len(lost), 'benchmark')} that base had")
    if broken := benchmarks_with(report, GapKind.KNOWN_FAULT):
        gaps.append(f"{count(len(broken), 'benchmark')} already broken")
    if report.uncovered:
        gaps.append(f"changes to {listed(list(report.uncovered), 3)}")
    return gaps


def _findings(report: Report) -> str:
    main = _by_vendor(report, lambda result: result.benchmark.is_default or result.verdict.is_new_fault)
    if main:
        return main
    verdicts = Counter(result.verdict for _, result in report.results())
    if variants := _by_vendor(report, lambda result: True):
        unsure = Verdict.UNDECIDED in (result.verdict for _, result in report.results() if result.benchmark.is_default)
        return f"{'' if unsure else 'no change in what runs by default; '}variants {variants}"
    if not verdicts:
        finished = report.state == "done" and report.pools and all(pool.state == "done" for pool in report.pools)
        return "nothing could run: no benchmark is for these devices" if finished else ""
    if report.nothing_ran:
        return f"nothing could run: {_why_nothing_ran(report)}"
    new = {result.benchmark for _, result in report.results() if _is_new(result)}
    if report.kind == "bench":
        return f"{count(len(new), 'benchmark')} timed"
    findings = []
    if verdicts[Verdict.SAME]:
        findings.append("no change found" if verdicts[Verdict.UNDECIDED] else "no change in speed")
    if new:
        findings.append(count(len(new), "new benchmark"))
    if not findings and not verdicts[Verdict.UNDECIDED] and not verdicts[Verdict.NEW] and report.state == "done":
        complete = all(pool.state == "done" for pool in report.pools)
        dropped = verdicts[Verdict.REMOVED] or any(result.coverage_lost for _, result in report.results())
        return ("no other kernel changed" if dropped else "no kernel changed") if complete else ""
    return ", ".join(findings)


def _is_new(result: Result) -> bool:
    """Return whether base lacks the benchmark, as opposed to having one that head cannot be compared with."""
    incomparable = any(gap.kind.spoils_timing or gap.kind is GapKind.NO_BASE for gap in result.gaps)
    return result.verdict is Verdict.NEW and not incomparable


def _why_nothing_ran(report: Report) -> str:
    causes = {
        "head has none of base's benchmarks"
        if result.verdict is Verdict.REMOVED
        else result.detail[:300] or result.verdict
        for _, result in report.results()
    }
    first, *others = sorted({cause.strip().partition("\n")[0] for cause in causes})
    return shortened(first, 160) + (f", and {count(len(others), 'other cause')}" if others else "")


def _by_vendor(report: Report, counts: Callable[[Result], bool]) -> str:
    """Return text such as "faster on NVIDIA, slower on AMD". A vendor is named only where all its devices agree."""
    families: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
    for label, pool in report.labelled_pools():
        if pool.results or pool.state != "done":
            family = "" if pool.pool.software else pool.family
            families[family].append((label, _outcomes({result.verdict for result in pool.results if counts(result)})))
    clauses = []
    for outcome in _OUTCOMES:
        names = []
        for family, members in families.items():
            hit = [label for label, outcomes in members if outcome in outcomes]
            if len(hit) < len(members) or (not family and len(hit) == 1):
                names += hit
            else:
                names.append(family or ("both software devices" if len(hit) == 2 else "all software devices"))
        if names:
            clauses.append(f"{outcome} on {listed(names, 6)}")
    return ", ".join(clauses)


def _outcomes(verdicts: set[Verdict]) -> set[str]:
    outcomes = {verdict.value for verdict in verdicts}
    return outcomes - {"faster", "slower"} | {"faster and slower"} if {"faster", "slower"} <= outcomes else outcomes
