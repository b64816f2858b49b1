"""The tables of a report in Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Result, Verdict
from vkfarm.report import figures
from vkfarm.report.markup import cell_code, plain, table
from vkfarm.report.model import PoolReport, Report

CHANGES = (Verdict.SLOWER, Verdict.FASTER)
_ORDER = {verdict: place for place, verdict in enumerate(Verdict)}
_MARKS = {Verdict.SLOWER: "🔴 ", Verdict.FASTER: "🟢 ", Verdict.WRONG: "❌ ", Verdict.FAILED: "❌ "}


class TableRow(NamedTuple):
    device: str
    result: Result


def rows(report: Report) -> list[TableRow]:
    """Every result, the most important first."""

    def importance(row: TableRow) -> tuple[object, ...]:
        result = row.result
        weight = (_ORDER[result.verdict], result.variant != DEFAULT, -abs(result.change or 0))
        return *weight, figures.natural_order(result.benchmark)

    pools = zip(report.labels(), report.pools, strict=True)
    return sorted((TableRow(label, result) for label, pool in pools for result in pool.results), key=importance)


def largest(ordered: Sequence[TableRow], most: int) -> list[TableRow]:
    """Devices take turns, with a loss and a gain each, so that one device's changes cannot crowd out another's."""
    seen: Counter[tuple[str, Verdict]] = Counter()
    turns = []
    for place, (device, result) in enumerate(ordered):
        if result.verdict in CHANGES:
            seen[device, result.verdict] += 1
            turns.append((result.variant != DEFAULT, seen[device, result.verdict], place))
    return [ordered[place] for place in sorted(turn[-1] for turn in sorted(turns)[:most])]


def devices(report: Report, room: int) -> str:
    headings = ["Vendor", "Device", "Results", *(() if report.kind == "bench" else ("Worst", "Best"))]
    lines = (
        [plain(each.pool.vendor, 40), plain(label), _counts(each), *_extremes(each)][: len(headings)]
        for label, each in zip(report.labels(), report.pools, strict=True)
    )
    return table(headings, lines, len(report.pools), room)


def _counts(pool: PoolReport) -> str:
    own = _tally(result for result in pool.results if result.variant == DEFAULT)
    variants = _tally(result for result in pool.results if result.variant != DEFAULT)
    owed = {"running": "still running", "missing": "**no answer**"}.get(pool.state, "")
    return "; ".join(filter(None, [own, variants and f"variants: {variants}", owed]))


def _tally(results: Iterable[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    texts = {verdict: f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict]}
    return ", ".join(f"**{text}**" if verdict in _MARKS else text for verdict, text in texts.items())


def _extremes(pool: PoolReport) -> list[str]:
    """Of what runs by default; of the variants only where none of that was timed."""
    timed = [each for each in pool.results if each.change is not None and each.verdict in (*CHANGES, Verdict.SAME)]
    own = [each for each in timed if each.variant == DEFAULT]
    changes = [each.change or 0 for each in own or timed]
    return [figures.percent(pick(changes)) + ("" if own else " (variant)") if changes else "" for pick in (max, min)]


def results(some: Sequence[TableRow], room: int) -> str:
    lines = (
        [
            cell_code(result.benchmark),
            plain(device),
            _MARKS.get(result.verdict, "") + result.verdict,
            figures.change(result) + (" (no interval)" if result.change is not None and not result.interval else ""),
            figures.times(result),
        ]
        for device, result in some
    )
    return table(["Benchmark", "Device", "Verdict", "Change in time", "Base → head"], lines, len(some), room)


def ranking(some: Sequence[TableRow], room: int) -> str:
    """Each case's variants on each device, the fastest first."""

    def place(row: TableRow) -> tuple[object, ...]:
        result = row.result
        case = figures.natural_order(f"{result.kernel}/{result.case}")
        return case, row.device, result.head_us is None, result.head_us or 0, result.variant != DEFAULT

    lines = (
        [
            cell_code(result.benchmark),
            plain(device),
            str(result.verdict) if result.head_us is None else figures.duration(result.head_us),
            figures.throughput(result),
            figures.change(result),
        ]
        for device, result in sorted(some, key=place)
    )
    return table(["Benchmark", "Device", "Time", "Throughput", "Against default"], lines, len(some), room)
