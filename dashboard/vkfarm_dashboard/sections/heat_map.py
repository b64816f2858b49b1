"""The heat map shows a run's benchmarks by device. Each cell links to its result."""

import math
from collections import defaultdict
from functools import partial
from itertools import groupby

import streamlit as st

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.result import Result, Verdict
from vkfarm.report import figures
from vkfarm.report.gaps import TITLES, gaps_of
from vkfarm.report.model import PoolReport, Report
from vkfarm.report.policy import is_regression
from vkfarm.util.text import count
from vkfarm_dashboard.ui import page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, breakable, joined, link, tag, url
from vkfarm_dashboard.ui.pool_columns import PoolColumns

CELLS = 900
"""One page shows at most this many cells."""
FEW = 40
"""Up to this many benchmarks are all shown, unless the reader asks otherwise."""
ResultsByPool = dict[str, Result]


def draw(report: Report, columns: PoolColumns) -> None:
    lines: dict[str, ResultsByPool] = defaultdict(dict)
    for pool, result in report.results():
        lines[result.benchmark][pool.pool.key] = result
    changed = {name for name, line in lines.items() if not all(cell.verdict.is_steady for cell in line.values())}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        explained = "Change in time, with its interval: ▲ slower, ▼ faster, ≈ same, ? undecided."
        if report.kind != "compare":
            explained = "Each variant's time, and its change against the first of its case."
        page.section("Benchmarks by device", f"{explained} Click a cell for its samples, diff and log.")
        with st.container(width=220):
            wanted = page.text("Benchmark", "only", "Words of a name", resets=["skip"])
        with st.container(width="content"):
            shown = page.switch(
                "Show",
                "show",
                ["Changed", "All"],
                "Changed" if changed and len(lines) > FEW else "All",
                resets=["skip"],
            )
    chosen = {
        name: line for name, line in lines.items() if _matches(name, wanted) and (shown == "All" or name in changed)
    }
    names = _ordered(chosen, columns)
    size, skip = max(CELLS // len(columns.pools), 1), page.number("skip") or 0
    rows = []
    for group, members in groupby(names[skip : skip + size], key=_group):
        rows.append(columns.heading(group))
        rows += [
            columns.row(breakable(BenchmarkName(name).case or name), partial(_cell, report, lines[name]))
            for name in members
        ]
    notes = {part.pool.key: _note(report, part) for part in report.pools}
    page.write(columns.grid(rows, notes, max((len(name) - len(_group(name)) for name in names), default=0)))
    if len(names[skip : skip + size]) < len(lines):
        kept = {"run": report.run, "show": shown, "only": wanted or None}
        page.write(
            joined(
                [
                    tag("span.quiet", f"{len(names[skip : skip + size]):,} of {count(len(lines), 'benchmark')}"),
                    link("← Previous", "run", **kept, skip=max(skip - size, 0)) if skip else None,
                    link("Next →", "run", **kept, skip=skip + size) if skip + size < len(names) else None,
                ]
            )
        )


def _matches(benchmark: str, wanted: str) -> bool:
    return all(word in benchmark.casefold() for word in wanted.casefold().split())


def _group(benchmark: str) -> str:
    return BenchmarkName(benchmark).without_case


def _ordered(lines: dict[str, ResultsByPool], columns: PoolColumns) -> list[str]:
    """Sort the benchmarks: variants with a fault come first, then those that regressed. Software cases go last."""
    urgency: dict[str, int] = defaultdict(int)
    for name, line in lines.items():
        worst = max(result.verdict.is_new_fault + is_regression(result) for result in line.values())
        urgency[_group(name)] = max(urgency[_group(name)], worst)

    def place(name: str) -> tuple[object, ...]:
        software = all(columns.pools[key].software for key in lines[name])
        return (
            -urgency[_group(name)],
            figures.natural_order(f"{_group(name)}/"),
            _group(name),
            software,
            figures.natural_order(name),
        )

    return sorted(lines, key=place)


def _note(report: Report, pool: PoolReport) -> HtmlContent:
    if pool.state == "done":
        return pool.pool.driver
    missing = "cancelled" if report.state == "cancelled" else "did not answer"
    state = "running" if pool.state == "running" else missing
    return tag("span.toned.unsure", f"{state}: {pool.finished} of {pool.expected}")


def _cell(report: Report, line: ResultsByPool, key: str) -> HtmlContent:
    if (result := line.get(key)) is None:
        return tag("div.cell.quiet", "·", title="No result", style="--heat: 0%")
    lead, below = _words(result)
    kept = {name: page.parameter(name) or None for name in ("show", "only", "skip")}
    return tag(
        f"a.cell.{'undecided' if gaps_of(result) and not result.verdict.is_problem else result.verdict}",
        tag("strong" if result.verdict.is_change or result.verdict.is_new_fault else "span", lead),
        below and tag("small", below),
        tag("small", "less accurate") if result.lost_accuracy else None,
        href=url("run", run=report.run, pool=key, benchmark=result.benchmark, **kept),
        title=f"{result.verdict} {figures.times(result)}".strip(),
        style=f"--heat: {_heat(result)}%",
    )


def _words(result: Result) -> tuple[str, str]:
    sign, time = theme.SIGNS.get(result.verdict, ""), figures.duration(result.head_us) if result.head_us else ""
    if result.gaps and time:
        return time if result.change is None else f"{sign} {figures.percent(result.change)}", TITLES[
            result.gaps[0].kind
        ]
    if result.verdict == Verdict.NEW and time:
        return time, "new" if result.change is None else figures.percent(result.change)
    if result.change is not None:
        interval = figures.interval(result.interval) if result.interval else ""
        return f"{sign} {figures.percent(result.change)}", interval
    fault = result.conditions.get("last_verdict")
    return (
        f"{sign} {result.verdict}".strip(),
        "coverage lost" if result.coverage_lost else f"✖ still {fault}" if fault else time,
    )


def _heat(result: Result) -> int:
    if result.verdict.is_change:
        size = abs(math.log1p(max(result.change or 0, -0.99)))
        return round(18 + 44 * min(math.sqrt(size / 0.35), 1))
    return 20 if gaps_of(result) else 8
