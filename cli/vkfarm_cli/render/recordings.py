"""Prints what a recording holds, and where the GPU's time goes in it."""

from rich.table import Table

from vkfarm.recording.file import RecordingFile
from vkfarm.recording.model import RecordedRow
from vkfarm.recording.pairing import dispatch_names
from vkfarm.report.figures import duration
from vkfarm.report.model import Report
from vkfarm.util.text import count
from vkfarm.util.units import in_units
from vkfarm_cli.render import terminal


def print_contents(file: RecordingFile) -> None:
    recording, console = file.recording, terminal.console()
    rows = [row for row in recording.rows if row.steps or row.fault]
    if rows[0].printed or not rows[0].steps:
        table = _table("row", "dispatches in a repeat", "repeats")
        for row in rows:
            in_loop = sum(row.steps[entry.step].is_dispatch for entry in row.loop) if row.printed else sum(row.counts)
            _add(table, row.name or "outside any row", f"{in_loop:,}", f"{row.repeats:,}")
    else:
        table = _table("dispatch", "count")
        for index, name in dispatch_names(rows[0]).items():
            _add(table, name, f"{rows[0].counts[index]:,}")
    console.print(table)
    for row in rows:
        for reason in _reasons(row):
            console.print(terminal.text(f"{row.name or 'A dispatch'} cannot be replayed: {reason}."), soft_wrap=True)
    found = f"{count(len(recording.modules), 'module')} on {recording.pool.label}"
    size = in_units(file.path.stat().st_size)
    console.print(terminal.text(f"Recorded {found} in {file.path.name} ({size})."), soft_wrap=True)


def _reasons(row: RecordedRow) -> list[str]:
    unsaved = "its contents were not saved; --limit-gib gives them more room"
    reasons = [row.fault, *(unsaved if step.lacks_contents else step.fault for step in row.steps)]
    return list(dict.fromkeys(filter(None, reasons)))


def print_profile(report: Report, parents: dict[str, str]) -> None:
    """List each row with its dispatches under it, the costliest first. `parents` gives the row of each dispatch."""
    results = {str(result.benchmark): result for _, result in report.results()}
    spent = {name: (result.head_us or 0) * float(result.conditions.get("count", 0)) for name, result in results.items()}
    table = _table("benchmark", "time", "count", "share")
    for row in (name for name in results if parents.get(name) not in results):
        parts = sorted((name for name in results if parents.get(name) == row), key=lambda name: -spent[name])
        for name in (row, *parts):
            result = results[name]
            time = duration(result.head_us) if result.head_us else result.verdict.value
            share = f"{spent[name] / sum(spent[part] for part in parts):.1%}" if name != row and spent[name] else ""
            shown = name if name == row else f"  {name.removeprefix(row).lstrip('/ >')}"
            _add(
                table, shown, time, f"{float(result.conditions.get('count', 0)):,.0f}" if result.head_us else "", share
            )
    console = terminal.console()
    console.print(table)
    unmeasured = [f"{name}: {result.detail}" for name, result in results.items() if not result.head_us]
    for line in (*unmeasured, *report.notes):
        console.print(terminal.text(line), soft_wrap=True)


def _table(first: str, *figures: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _add(table: Table, *cells: str) -> None:
    table.add_row(*map(terminal.text, cells))
