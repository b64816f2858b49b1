"""`vkfarm explain` shows the compilers' statistics as tables or as JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from vkfarm.git.repository import Commit
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.result import Verdict
from vkfarm.report import explanation, figures
from vkfarm.report.explanation import Explained, Statistic
from vkfarm.util.text import count, listed
from vkfarm_cli.render import terminal

ESTIMATE = "the compiler's estimate, not a timing"


def print_explanation(explained: Sequence[Explained], base: Commit, head: Commit | None, notes: Sequence[str]) -> None:
    out = terminal.console()
    subject = f"{head.hash[:7]} {head.subject}" if head else "the working tree"
    out.print(terminal.text(f"{subject}, against {base.hash[:7]}", "dim"))
    out.print(terminal.text(headline(explained), "bold"))
    _print_tables(explained)
    if remarks := [*_remarks(explained), *(f"Note: {note}" for note in notes)]:
        out.print(terminal.text("\n" + "\n".join(remarks)), soft_wrap=True)


def print_explanation_json(
    explained: Sequence[Explained], base: Commit, head: Commit | None, notes: Sequence[str], status: int
) -> None:
    summary = {"status": int(status), "headline": headline(explained), "base": base.hash, "head": head and head.hash}
    print(json.dumps({**summary, "notes": notes, "results": [_document(entry) for entry in explained]}))


def headline(explained: Sequence[Explained]) -> str:
    if not explained:
        return "no compiler here gives statistics"
    if all(entry.state == Verdict.UNCHANGED for entry in explained):
        return "no kernel changed"
    differing = {entry.benchmark for entry in explained if any(statistic.changed for statistic in entry.statistics)}
    found = f"the statistics of {count(len(differing), 'benchmark')} differ"
    failed = {entry.benchmark for entry in explained if entry.state == Verdict.FAILED}
    parts = [f"{count(len(failed), 'benchmark')} failed"] if failed else []
    if refused := {entry.benchmark for entry in explained if entry.state == "refused"}:
        parts.append(f"a driver's compiler refused {count(len(refused), 'benchmark')}")
    compared = any(
        statistic.base is not None and statistic.head is not None
        for entry in explained
        for statistic in entry.statistics
    )
    alike = "no statistic differs" if compared else "nothing could be compared"
    return "; ".join([*parts, found] if differing else parts or [alike])


def _document(entry: Explained) -> dict[str, Any]:
    return {
        "benchmark": entry.benchmark,
        "device": entry.device.pool.model_dump(include={"vendor", "name", "driver"}),
        "estimate": entry.is_estimate,
        "state": entry.state,
        "detail": entry.detail,
        "statistics": [statistic.model_dump() | {"change": statistic.change} for statistic in entry.statistics],
    }


def _print_tables(explained: Sequence[Explained]) -> None:
    """Print a table for each vendor and benchmark. Benchmarks whose tables would be equal share one."""
    out = terminal.console()
    rows: dict[tuple[str, str], list[Explained]] = defaultdict(list)
    for entry in sorted(explained, key=lambda entry: figures.natural_order(entry.benchmark)):
        if entry.statistics:
            rows[entry.benchmark, entry.device.pool.vendor].append(entry)
    alike: dict[object, list[list[Explained]]] = defaultdict(list)
    for (benchmark, _), row in rows.items():
        variant = BenchmarkName(benchmark).without_case
        alike[variant, *((entry.device.key, entry.statistics) for entry in row)].append(row)
    for row, *others in alike.values():
        more = f" and {count(len(others), 'more case')}" if others else ""
        out.print()
        out.print(terminal.text(row[0].benchmark + more, "bold"), soft_wrap=True)
        if any(entry.is_estimate for entry in row):
            out.print(terminal.text(f"{row[0].device.pool.vendor} without a card: {ESTIMATE}", "yellow"))
        out.print(_table(row))


def _table(row: Sequence[Explained]) -> Table:
    table = terminal.plain_table("", "", *(f"{entry.device.pool.label}\n{entry.device.pool.driver}" for entry in row))
    columns = [{statistic.name: statistic for statistic in entry.statistics} for entry in row]
    shown = {
        name
        for column in columns
        for name, statistic in column.items()
        if statistic.changed or statistic.topic != "other"
    }
    last = ""
    for name in sorted(shown, key=explanation.order):
        topic = explanation.topic(name)
        cells = (
            _cell(column.get(name), any(statistic.base is not None for statistic in column.values()))
            for column in columns
        )
        table.add_row(terminal.text("" if topic == last else topic), terminal.text(name), *cells)
        last = topic
    return table


def _cell(statistic: Statistic | None, compared: bool) -> Text:
    if statistic is None:
        return terminal.text("")
    side = " (base only)" if statistic.head is None else " (head only)" if compared and statistic.base is None else ""
    return terminal.text(statistic.text + side, "bold" if statistic.changed else "dim")


def _remarks(explained: Sequence[Explained]) -> list[str]:
    """Return each distinct detail once."""
    places: dict[tuple[str, str], list[Explained]] = defaultdict(list)
    for entry in explained:
        if entry.detail:
            places[entry.state, entry.detail].append(entry)
    return [
        f"{state}: {listed(list(dict.fromkeys(entry.benchmark for entry in found)), 2)} "
        f"on {listed(list(dict.fromkeys(entry.device.pool.label for entry in found)))}: {detail}"
        for (state, detail), found in places.items()
    ]
