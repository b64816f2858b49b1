"""The tables of a report in Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vkfarm.model.result import Result, Verdict
from vkfarm.report import figures
from vkfarm.report.markup import cell_code, plain, table
from vkfarm.report.model import PoolReport, Report

_MARKS = {Verdict.SLOWER: "🔴 ", Verdict.FASTER: "🟢 ", Verdict.WRONG: "❌ ", Verdict.FAILED: "❌ "}


class TableRow(NamedTuple):
    device: str
    result: Result


def rows(report: Report) -> list[TableRow]:
    """Return every result, the most important first."""

    def importance(row: TableRow) -> tuple[object, ...]:
        result = row.result
        weight = (result.verdict.rank, not result.benchmark.is_default, -abs(result.change or 0))
        return *weight, figures.natural_order(result.benchmark)

    pools = report.labelled_pools()
    return sorted((TableRow(label, result) for label, pool in pools for result in pool.results), key=importance)


def largest(ordered: Sequence[TableRow], most: int) -> list[TableRow]:
    """Return the largest changes. Devices take turns, with a loss and a gain each, so that none is crowded out."""
    seen: Counter[tuple[str, Verdict]] = Counter()
    turns = []
    for place, (device, result) in enumerate(ordered):
        if result.verdict.is_change:
            seen[device, result.verdict] += 1
            turns.append((not result.benchmark.is_default, seen[device, result.verdict], place))
    return [ordered[place] for place in sorted(turn[-1] for turn in sorted(turns)[:most])]


def devices(report: Report, room: int) -> str:
    headings = ["Vendor", "Device", "Results", *(() if report.kind == "bench" else ("Worst", "Best"))]
    lines = (
        [plain(part.pool.vendor, 40), plain(label), _counts(part), *_extremes(part)][: len(headings)]
        for label, part in report.labelled_pools()
    )
    return table(headings, lines, len(report.pools), room)


def _counts(pool: PoolReport) -> str:
    own = _tally(result for result in pool.results if result.benchmark.is_default)
    variants = _tally(result for result in pool.results if not result.benchmark.is_default)
    owed = {"running": "still running", "missing": "**no answer**"}.get(pool.state, "")
    return "; ".join(filter(None, [own, variants and f"variants: {variants}", owed]))


def _tally(results: Iterable[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    texts = {verdict: f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict]}
    return ", ".join(f"**{text}**" if verdict in _MARKS else text for verdict, text in texts.items())


def _extremes(pool: PoolReport) -> list[str]:
    """Return the worst and the best change among the defaults, or among the variants if no default was timed."""
    timed = [result for result in pool.results if result.change is not None and result.verdict.is_decided]
    own = [result for result in timed if result.benchmark.is_default]
    changes = [result.change or 0 for result in own or timed]
    return [figures.percent(pick(changes)) + ("" if own else " (variant)") if changes else "" for pick in (max, min)]


def results(shown: Sequence[TableRow], room: int) -> str:
    headings = ["Benchmark", "Device", "Verdict", "Change in time", "Base → head"]
    headings += ["Error"] * any(figures.errors(result) for _, result in shown)
    lines = (
        [
            cell_code(result.benchmark),
            plain(device),
            _MARKS.get(result.verdict, "") + result.verdict,
            figures.change(result) + (" (no interval)" if result.change is not None and not result.interval else ""),
            figures.times(result),
            figures.errors(result),
        ][: len(headings)]
        for device, result in shown
    )
    return table(headings, lines, len(shown), room)


def ranking(shown: Sequence[TableRow], room: int) -> str:
    """Return a table of each case's variants on each device, the fastest first."""

    def place(row: TableRow) -> tuple[object, ...]:
        result = row.result
        case = figures.natural_order(f"{result.kernel}/{result.case}")
        return case, row.device, result.head_us is None, result.head_us or 0, not result.benchmark.is_default

    lines = (
        [
            cell_code(result.benchmark),
            plain(device),
            str(result.verdict) if result.head_us is None else figures.duration(result.head_us),
            figures.throughput(result),
            figures.change(result),
        ]
        for device, result in sorted(shown, key=place)
    )
    return table(["Benchmark", "Device", "Time", "Throughput", "Against default"], lines, len(shown), room)
