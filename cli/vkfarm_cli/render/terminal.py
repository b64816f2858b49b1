"""This module prints a report on a terminal. Everything goes through `Text`, so that no name is read as markup."""

import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vkfarm.model.result import Result, Verdict
from vkfarm.report import figures
from vkfarm.report.advice import advice
from vkfarm.report.gaps import MOST_GAPS, TITLES, gap_groups
from vkfarm.report.headline import headline, subject
from vkfarm.report.model import PoolReport, Report
from vkfarm.report.policy import Colour, RunFacts, accepted_by, colour, how_to_accept
from vkfarm.util.text import count, listed, printable

STYLES = {
    Verdict.WRONG: "bold red",
    Verdict.FAILED: "bold red",
    Verdict.SLOWER: "red",
    Verdict.FASTER: "green",
    Verdict.UNDECIDED: "yellow",
    Verdict.REMOVED: "yellow",
    Verdict.BROKEN: "yellow",
    Verdict.UNSUPPORTED: "dim",
    Verdict.UNCHANGED: "dim",
}
_HEADLINE_STYLES = {Colour.GREEN: "green", Colour.RED: "red", Colour.ERROR: "red"}
UNCHANGED_ROWS = 20
"""More unchanged benchmarks than this are counted and not listed."""
COLUMN_WIDTH = 35
"""A verdict with its interval needs this many characters."""

ResultGrid = dict[str, dict[str, Result]]
"""The grid holds results by benchmark, and then by pool."""


def console(*, stderr: bool = False) -> Console:
    """Return a console that reads no markup, and wraps lines only on a terminal."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, width=None if stream.isatty() else 1000)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def plain_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(text(heading), overflow="fold")
    return table


def headline_style(report: Report) -> str:
    return _HEADLINE_STYLES.get(colour(RunFacts(report)), "yellow")


def print_report(report: Report) -> None:
    out = console()
    out.print(text(subject(report), "dim"))
    out.print(text(headline(report), f"bold {headline_style(report)}"))
    if report.acceptance:
        out.print(text(f"{accepted_by(report)}: {report.acceptance.reason}", "yellow"))
    results = _rankings(report) if report.kind == "bench" else _comparison(report, out.width)
    for part in [*results, *_advice(report)]:
        out.print()
        out.print(part, soft_wrap=isinstance(part, Text))
    if remarks := [*_details(report), *_gaps(report), *(text(f"Note: {note}") for note in report.notes)]:
        out.print()
        for remark in remarks:
            out.print(remark, soft_wrap=True)


def print_range(reports: Sequence[Report]) -> None:
    """Print one row for the run of each commit in a range."""
    table = plain_table("run", "commit", "verdict")
    for report in reports:
        commit = f"{report.head.hash[:7]} {report.head.subject[:60]}" if report.head else report.revision
        style = headline_style(report) if report.settled else "dim"
        table.add_row(str(report.run), text(commit), text(headline(report), style))
    console().print(table)


def _comparison(report: Report, width: int) -> list[Table | Text]:
    rows: ResultGrid = defaultdict(dict)
    for pool_report, result in report.results():
        rows[result.benchmark][pool_report.pool.key] = result
    unchanged = {name for name, row in rows.items() if all(cell.verdict == Verdict.UNCHANGED for cell in row.values())}
    hidden = unchanged if len(unchanged) > UNCHANGED_ROWS else set()
    shown = {name: rows[name] for name in sorted(rows.keys() - hidden, key=figures.natural_order)}
    parts: list[Table | Text] = []
    if shown and max(map(len, shown)) + COLUMN_WIDTH * len(report.pools) <= width:
        parts.append(_side_by_side(report, shown))
    elif shown:
        parts += [_one_pool(report, pool_report, shown) for pool_report in report.pools]
    if hidden:
        parts.append(text(f"{count(len(hidden), 'benchmark')} unchanged, and not timed", "dim"))
    return parts


def _heading(pool_report: PoolReport) -> tuple[str, str]:
    engines = "/".join(sorted({result.engine for result in pool_report.results if result.engine}))
    return pool_report.label, ", ".join(filter(None, [pool_report.pool.driver, engines]))


def _side_by_side(report: Report, rows: ResultGrid) -> Table:
    table = plain_table("benchmark", *("\n".join(_heading(pool_report)) for pool_report in report.pools))
    table.columns[0].no_wrap = True
    for name, row in rows.items():
        cells = (
            _cell(row[pool_report.pool.key])
            if pool_report.pool.key in row
            else text(_absence_text(report, pool_report), "dim")
            for pool_report in report.pools
        )
        table.add_row(text(name), *cells)
    return table


def _one_pool(report: Report, pool_report: PoolReport, rows: ResultGrid) -> Text:
    """List one pool's results, for a terminal that is too narrow to give each pool a column."""
    lines = [text(", ".join(_heading(pool_report)), "bold")]
    for name, row in rows.items():
        if result := row.get(pool_report.pool.key):
            lines += [text(f"  {name}"), Text.assemble("      ", Text("   ").join(_cell(result).split("\n")))]
    if absent := _absence_text(report, pool_report):
        lines.append(text(f"  {count(pool_report.expected - pool_report.finished, 'result')}: {absent}", "dim"))
    return Text("\n").join(lines)


def _absence_text(report: Report, pool_report: PoolReport) -> str:
    missing = "cancelled" if report.state == "cancelled" else "no answer"
    return {"running": "to come", "missing": missing}.get(pool_report.state, "")


def _cell(result: Result) -> Text:
    cell = text(f"{result.verdict} {figures.change(result)}".strip(), STYLES.get(result.verdict, ""))
    if result.head_us is not None:
        known = "last " if result.verdict == Verdict.UNCHANGED else ""
        timing = ", ".join(filter(None, [known + figures.times(result), figures.throughput(result)]))
        cell.append(("\n" if result.change is not None else " ") + timing, "dim")
    if result.head_error is not None:
        loss = ", less accurate" if result.lost_accuracy else ""
        cell.append(f"\nerror {figures.errors(result)}{loss}", "yellow" if loss else "dim")
    return cell


def _rankings(report: Report) -> list[Table | Text]:
    parts: list[Table | Text] = []
    for pool_report in report.pools:
        cases: dict[str, list[Result]] = defaultdict(list)
        for result in pool_report.results:
            cases[f"{result.kernel} {result.case}"].append(result)
        table = plain_table("case", "variant", "time", "throughput", "against default", "error", "engine")
        for case in sorted(cases, key=figures.natural_order):
            ranked = sorted(cases[case], key=_fastest_first)
            for place, result in enumerate(ranked):
                time = str(result.verdict) if result.head_us is None else figures.duration(result.head_us)
                error = figures.errors(result.model_copy(update={"base_error": None}))
                cells = (
                    result.variant,
                    time,
                    figures.throughput(result),
                    figures.change(result),
                    error,
                    result.engine or "",
                )
                style = STYLES.get(result.verdict, "bold" if result.benchmark.is_default and len(ranked) > 1 else "")
                table.add_row(text("" if place else case), *(text(cell, style) for cell in cells))
        if table.row_count:
            parts += [text(f"{pool_report.label}, {pool_report.pool.driver}", "bold"), table]
    return parts


def _fastest_first(result: Result) -> tuple[bool, float, bool]:
    return result.head_us is None, result.head_us or 0, not result.benchmark.is_default


def _advice(report: Report) -> list[Text]:
    """Return what to do about each kernel that gains on some devices and loses on others."""
    return [
        Text.assemble(
            text(f"Advice for {given.kernel}: ", "bold"), text(f"{given.words()}\n\n{given.manifest}".strip())
        )
        for given in advice(report)
    ]


def _gaps(report: Report) -> list[Text]:
    """Return what the run cannot vouch for, and what to do about it."""
    groups = gap_groups(report)
    lines = [
        Text.assemble(text(f"{TITLES[gap.kind]}: {listed(benchmarks, 2)}", "yellow"), text(f"\n    {gap.message}"))
        for gap, benchmarks, _ in groups[:MOST_GAPS]
    ]
    if len(groups) > MOST_GAPS:
        lines.append(text(f"--json has {count(len(groups) - MOST_GAPS, 'more gap')}.", "dim"))
    return [*lines, *([text(offer)] if (offer := how_to_accept(report)) else [])]


def _details(report: Report) -> list[Text]:
    """Return each distinct detail once, the gravest first, under the first benchmark that has it."""
    found: dict[tuple[Verdict, str], list[tuple[str, str]]] = defaultdict(list)
    for label, pool_report in zip(report.labels(), report.pools, strict=True):
        for result in pool_report.results:
            if result.detail:
                found[result.verdict, result.detail].append((result.benchmark, label))
    lines = []
    shown: Counter[Verdict] = Counter()
    for (verdict, detail), places in sorted(found.items(), key=lambda item: item[0][0].rank):
        shown[verdict] += 1
        if shown[verdict] <= (20 if verdict.is_new_fault else 6):
            benchmarks, labels = (list(dict.fromkeys(names)) for names in zip(*places, strict=True))
            where = "every device" if 1 < len(labels) == len(report.pools) else listed(labels)
            line = text(f"{verdict}: {listed(benchmarks, 2)} on {where}", STYLES.get(verdict, ""))
            lines.append(Text.assemble(line, "\n", text(textwrap.indent(detail.strip(), "    "))))
    if len(found) > len(lines):
        lines.append(text(f"--json has {count(len(found) - len(lines), 'more detail')}.", "dim"))
    return lines
