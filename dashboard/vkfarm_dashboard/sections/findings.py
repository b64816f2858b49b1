"""These sections give a run's answer beyond its heat map: the advice, the spread, the accuracy and what changed."""

from collections import defaultdict
from statistics import quantiles

from vkfarm.model.result import Result, Verdict
from vkfarm.report import advice, figures
from vkfarm.report.model import PoolReport, Report
from vkfarm.util.text import listed
from vkfarm_dashboard.ui import charts, page
from vkfarm_dashboard.ui.markup import HtmlContent, breakable, link, table, tag
from vkfarm_dashboard.ui.pool_columns import PoolColumns

MANY = 40
"""A device with more comparisons than this has too many for a mark each."""
PLOTTED = 100
"""The chart of intervals shows this many of each device's largest changes."""
ROWS = 12


def overrides(report: Report) -> None:
    for given in advice.advice(report):
        page.write(tag("div.banner.accent", tag("strong", f"Advice for {given.kernel}: "), given.words()))
        if given.manifest:
            page.code(given.manifest, "toml")


def _compared(report: Report, pool: PoolReport) -> list[Result]:
    results = pool.results if report.kind == "compare" else ()
    return [
        result
        for result in results
        if result.benchmark.is_default and result.change is not None and result.verdict != Verdict.NEW
    ]


def spread(report: Report, columns: PoolColumns) -> None:
    """Draw the spread of each device's changes, if the run has many."""
    compared = {pool.pool.key: found for pool in report.pools if (found := _compared(report, pool))}
    if max(map(len, compared.values()), default=0) > MANY:
        page.section(
            "The spread of changes",
            "Of the default benchmarks that were timed. The box holds the middle half, and ▲ is the worst.",
        )
        charts.spread([{"device": columns.labels[key], **_box(found)} for key, found in compared.items()], columns)


def _box(results: list[Result]) -> dict[str, object]:
    changes = [result.change or 0.0 for result in results]
    lower, median, upper = quantiles(changes, method="inclusive") if len(changes) > 1 else changes * 3
    losses = sum(result.verdict is Verdict.SLOWER for result in results)
    share = f"{100 * losses / len(results):.3g} %"
    return {
        **{"best": min(changes), "lower": lower, "median": median, "upper": upper, "worst": max(changes)},
        "benchmark": results[changes.index(max(changes))].benchmark,
        "caption": f"{losses} of {len(results)} slower ({share}), worst {figures.percent(max(changes))}",
    }


def intervals(report: Report, columns: PoolColumns) -> None:
    rows = []
    for pool in report.pools:
        compared = [result for result in _compared(report, pool) if result.interval]
        largest = sorted(compared, key=lambda result: -abs(result.change or 0))[:PLOTTED]
        for at, result in enumerate(sorted(largest, key=lambda result: figures.natural_order(result.benchmark))):
            low, high = result.interval or (0, 0)
            names = {
                "device": columns.labels[pool.pool.key],
                "benchmark": result.benchmark,
                "verdict": result.verdict.value,
            }
            values = {"change": result.change or 0, "low": low, "high": high, "figures": figures.change(result)}
            rows.append(names | values | {"lane": (at + 0.5) / len(largest)})
    if rows:
        page.section(
            "Changes, with their intervals",
            f"A mark for each default benchmark; at most a device's {PLOTTED} largest changes.",
        )
        charts.changes(rows, columns)


def accuracy(result: Result) -> HtmlContent:
    errors = figures.errors(result)
    return tag("span.toned.unsure", f"{errors}, less accurate") if result.lost_accuracy else errors


def accuracies(report: Report, columns: PoolColumns) -> None:
    """List each side's error, the losses of accuracy first and then the largest."""
    found = [(pool.pool.key, result) for pool, result in report.results() if result.head_error is not None]
    found.sort(key=lambda pair: (not pair[1].lost_accuracy, -(pair[1].head_error or 0)))
    rows = [[_to_result(report, key, result), columns.labels[key], accuracy(result)] for key, result in found[:ROWS]]
    if rows:
        explained = "Each side's largest error against its reference, as the least tolerance that would pass it."
        page.section("Accuracy", explained + _cut(len(found)), table(["Benchmark", "Device", "Base → head"], rows))


def is_changed_replay(result: Result) -> bool:
    """Return whether the result compares two recordings, so that its detail says how they differ."""
    return "replay" in result.conditions and result.base_us is not None and bool(result.detail)


def recorded_changes(report: Report, columns: PoolColumns) -> None:
    """List how the recorded work differs between the sides, the gravest results first."""
    alike: dict[tuple[str, str], list[tuple[str, Result]]] = defaultdict(list)
    for pool, result in sorted(report.results(), key=lambda pair: (pair[1].verdict.rank, -abs(pair[1].change or 0))):
        if is_changed_replay(result):
            alike[result.benchmark, result.detail].append((pool.pool.key, result))
    rows = [
        [_to_result(report, *places[0]), listed([columns.labels[key] for key, _ in places], 3), detail]
        for (_, detail), places in list(alike.items())[:ROWS]
    ]
    if rows:
        headings = ["Benchmark", "Devices", "Base → head"]
        page.section("What changed in the recorded work", _cut(len(alike)), table(headings, rows))


def _cut(rows: int) -> str:
    return f" These are the first {ROWS} of {rows:,}; the CSV file has all." if rows > ROWS else ""


def _to_result(report: Report, key: str, result: Result) -> HtmlContent:
    return link(breakable(result.benchmark), "run", run=report.run, pool=key, benchmark=result.benchmark)
