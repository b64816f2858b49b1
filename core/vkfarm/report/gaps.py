"""The gaps of a report, gathered for its views. Some are stored with a result, and the rest follow from its verdict."""

from collections import defaultdict
from typing import NamedTuple

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.gap import Gap, GapKind
from vkfarm.model.result import Result, Verdict
from vkfarm.report.model import Report

_COVERAGE_LOST = Gap(
    kind=GapKind.COVERAGE_LOST,
    message="Base measured this here and head does not. Keep the case and what it runs on, beside any new one.",
)
_UNDECIDED = Gap(
    kind=GapKind.UNDECIDED,
    message="No verdict was reached. Run it again on a quiet machine, or raise the threshold in an earlier commit.",
)
_KNOWN_FAULT = Gap(
    kind=GapKind.KNOWN_FAULT,
    message="This was at fault before this commit. Fix it, or run again with `--all` if the device was to blame.",
)

MOST_GAPS = 12
"""A view lists at most this many distinct gaps."""
TITLES = {
    GapKind.LOOSENED: "check loosened",
    GapKind.CHECK_EDITED: "check edited",
    GapKind.UNCHECKED: "checked against nothing",
    GapKind.OTHER_PROBLEM: "not base's problem",
    GapKind.OTHER_REFERENCE: "not base's reference",
    GapKind.UNTIMED_WORK: "untimed work",
    GapKind.NO_BASE: "no working base",
    GapKind.COVERAGE_LOST: "coverage lost",
    GapKind.NOT_RUN: "not run",
    GapKind.UNDECIDED: "undecided",
    GapKind.KNOWN_FAULT: "already broken",
}


class GapGroup(NamedTuple):
    gap: Gap
    benchmarks: list[str]
    devices: list[str]


def has_known_fault(result: Result) -> bool:
    """Return whether a result's plan is base's, and is at fault now or was when it last ran."""
    inherited = result.verdict is Verdict.UNCHANGED and "last_verdict" in result.conditions
    return inherited or result.verdict is Verdict.BROKEN


def gaps_of(result: Result) -> list[Gap]:
    """Return all the gaps of a result."""
    if any(gap.kind is GapKind.NOT_RUN for gap in result.gaps):
        return list(result.gaps)
    implied = {
        _COVERAGE_LOST: result.coverage_lost,
        _UNDECIDED: result.verdict is Verdict.UNDECIDED,
        _KNOWN_FAULT: has_known_fault(result),
    }
    return [*result.gaps, *(gap for gap, applies in implied.items() if applies)]


def gap_groups(report: Report) -> list[GapGroup]:
    """Return each distinct gap once, with where it was found, the most important first."""
    places: dict[Gap, list[tuple[str, str]]] = defaultdict(list)
    for label, pool in report.labelled_pools():
        for result in pool.results:
            for gap in gaps_of(result):
                places[gap].append((result.benchmark, label))
    kinds = list(GapKind)
    return [
        GapGroup(gap, *(list(dict.fromkeys(names)) for names in zip(*found, strict=True)))
        for gap, found in sorted(places.items(), key=lambda item: kinds.index(item[0].kind))
    ]


def benchmarks_with(report: Report, kind: GapKind) -> set[BenchmarkName]:
    return {result.benchmark for _, result in report.results() if any(gap.kind is kind for gap in gaps_of(result))}
