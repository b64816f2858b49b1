"""This module lays out a report's results, kernel by kernel, as lines that fit a width."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.result import Result, Verdict
from vkfarm.report import figures
from vkfarm.report.model import Report
from vkfarm.util.text import count, listed, printable
from vkfarm_cli.render import names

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
MOST_SAME = 4
"""If more of a kernel's benchmarks than this are the same everywhere, they are counted and not listed."""
_GAP = "  "
_NARROWEST_NAMES = 4


class _Column(NamedTuple):
    """One pool's results for one kernel."""

    device: str
    driver: str
    results: dict[BenchmarkName, Result]


class _Line(NamedTuple):
    name: str
    cells: list[Text]


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def comparison(report: Report, width: int, full: bool) -> list[list[Text]]:
    """Return the tables of a comparison, the gravest kernel first, and then a count of what they leave out."""
    groups: dict[object, list[_Column]] = {}
    steady: list[list[Result]] = []
    kernels = _kernels(report, full)
    for kernel in sorted(kernels, key=lambda name: (_gravest(kernels[name]), figures.natural_order(name))):
        rows: dict[BenchmarkName, list[Result]] = defaultdict(list)
        for column in kernels[kernel]:
            for name, result in column.results.items():
                rows[name].append(result)
        hidden = set() if full else _steady(rows)
        steady += [rows[name] for name in hidden]
        alike: dict[frozenset[BenchmarkName], list[_Column]] = defaultdict(list)
        for column in kernels[kernel]:
            if shown := frozenset(column.results.keys() - hidden):
                alike[shown].append(column)
        for shown, columns in alike.items():
            # Kernels that have one benchmark each share a table.
            key = tuple(column[:2] for column in columns) if len(rows) == 1 else (kernel, shown)
            group = groups.setdefault(key, [column._replace(results={}) for column in columns])
            for merged, column in zip(group, columns, strict=True):
                merged.results.update({name: column.results[name] for name in sorted(shown, key=figures.natural_order)})
    everything = {kernel: list(columns[0].results) for kernel, columns in kernels.items()}
    tables = [table for group in groups.values() for table in _tables(group, everything, width, full)]
    return [*tables, *filter(None, [[*_counts(steady), *_owed(report)]])]


def _kernels(report: Report, full: bool) -> dict[str, list[_Column]]:
    kernels: dict[str, list[_Column]] = defaultdict(list)
    for label, part in zip(report.labels() if full else names.device_labels(report), report.pools, strict=True):
        results: dict[str, dict[BenchmarkName, Result]] = defaultdict(dict)
        for result in part.results:
            results[result.kernel][result.benchmark] = result
        driver = part.pool.driver if full else re.sub(r" \(.*\)|^unknown driver$", "", part.pool.driver)
        for kernel, own in results.items():
            engines = "/".join(sorted({result.engine for result in own.values() if result.engine}))
            kernels[kernel].append(_Column(label, ", ".join(filter(None, [driver, engines])), own))
    return kernels


def _gravest(columns: Sequence[_Column]) -> int:
    return min(result.verdict.rank for column in columns for result in column.results.values())


def _steady(rows: dict[BenchmarkName, list[Result]]) -> set[BenchmarkName]:
    """Return the benchmarks that need no line."""
    steady = {
        name for name, row in rows.items() if all(cell.verdict.is_steady and not cell.lost_accuracy for cell in row)
    }
    same = {name for name in steady if any(cell.verdict is Verdict.SAME for cell in rows[name])}
    return steady if len(same) > MOST_SAME else steady - same


def _counts(steady: Sequence[Sequence[Result]]) -> Iterator[Text]:
    same = [row for row in steady if any(cell.verdict is Verdict.SAME for cell in row)]
    if changes := [cell.change or 0 for row in same for cell in row if cell.verdict is Verdict.SAME]:
        spread = f"{figures.percent(min(changes))} to {figures.percent(max(changes))}"
        kernels = listed(sorted({row[0].kernel for row in same}), 2)
        yield _text(f"{count(len(same), 'benchmark')} of {kernels} the same ({spread}); --full lists them", "dim")
    if unchanged := len(steady) - len(same):
        yield _text(f"{count(unchanged, 'benchmark')} unchanged, and not timed", "dim")


def _owed(report: Report) -> Iterator[Text]:
    words = {"running": "to come", "missing": "cancelled" if report.state == "cancelled" else "no answer"}
    for label, part in zip(names.device_labels(report), report.pools, strict=True):
        if part.state in words:
            yield _text(f"{label}: {count(part.expected - part.finished, 'result')}, {words[part.state]}", "dim")


def _tables(
    columns: list[_Column], everything: Mapping[str, list[BenchmarkName]], width: int, full: bool
) -> list[list[Text]]:
    """Put the pools side by side, with as many figures as fit, or else give each a table."""
    shown = list(columns[0].results)
    variants, mixed = {name.variant for name in shown}, len({name.kernel for name in shown}) > 1
    title = shown[0].without_case if len(variants) == 1 and not shown[0].is_default else shown[0].kernel
    peers = shown if len({name.case for name in shown}) > 1 else [*shown, *everything[shown[0].kernel]]
    shared, cases = names.without_shared_parts([name.case for name in peers])
    if mixed and len(cases) == 1:
        shared, cases = shown[0].case, {shown[0].case: ""}
    starts = [
        name.without_case.removesuffix("/default") if mixed else name.variant * (len(variants) > 1) for name in shown
    ]
    labels = [
        name if full else f"{start} {cases[name.case]}".strip() for name, start in zip(shown, starts, strict=True)
    ]
    heading = _title("" if mixed else title, "" if full else shared, width)

    def lines(figures_shown: int) -> list[_Line]:
        cells = [_cells([column.results[name] for name in shown], figures_shown, full) for column in columns]
        return [
            _Line("", [_text(column.device, "bold") for column in columns]),
            _Line("", [_text(column.driver, "dim") for column in columns]),
            *(_Line(label, list(row)) for label, *row in zip(labels, *cells, strict=True)),
        ]

    choices = [lines(figures_shown) for figures_shown in ((3,) if full else (3, 2) if len(columns) == 1 else (2, 1))]
    for room in (max(map(len, labels)), _NARROWEST_NAMES):
        for choice in choices:
            if room + _cells_width(choice) <= width:
                return [[*heading, *_aligned(choice, width)]]
    if len(columns) == 1:
        return [[*heading, *_aligned(choices[-1], width)]]
    half = (len(columns) + 1) // 2
    return [*_tables(columns[:half], everything, width, full), *_tables(columns[half:], everything, width, full)]


def _cells(results: Sequence[Result], figures_shown: int, full: bool) -> list[Text]:
    """Return a pool's cells. Each has the verdict, then perhaps the times, then perhaps the throughput."""
    rows = []
    for result in results:
        verdict = _text(f"{result.verdict} {figures.change(result)}".strip(), STYLES.get(result.verdict, ""))
        times = ("last " if result.verdict is Verdict.UNCHANGED else "") + figures.times(result)
        has_time = result.head_us is not None and (figures_shown > 1 or result.change is None)
        has_error = result.head_error is not None and (full or figures_shown > 2 or result.lost_accuracy)
        error = f"error {figures.errors(result)}" + ", less accurate" * result.lost_accuracy
        rows.append(
            [
                verdict,
                _text(times if has_time else "", "dim"),
                _text(figures.throughput(result) if figures_shown > 2 else "", "dim"),
                _text(error if has_error else "", "yellow" if result.lost_accuracy else "dim"),
            ]
        )
    return _joined(rows)


def _joined(rows: Sequence[Sequence[Text]]) -> list[Text]:
    """Join each row's cells so that they line up. A column that is empty throughout takes no room."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    lines = [
        Text(_GAP).join(
            Text.assemble(cell, " " * (room - cell.cell_len)) for cell, room in zip(row, widths, strict=True) if room
        )
        for row in rows
    ]
    for line in lines:
        line.rstrip()
    return lines


def _cells_width(lines: Sequence[_Line]) -> int:
    """Return the width of a table without its names."""
    return 2 * len(_GAP) + max(line.cell_len for line in _joined([line.cells for line in lines]))


def _title(kernel: str, shared: str, width: int) -> list[Text]:
    if not kernel:
        return [_text(line, "dim") for line in names.folded(shared, width) if line]
    if len(kernel) > width // 2:
        return [*(_text(line, "bold") for line in names.folded(kernel, width)), *_title("", shared, width)]
    first, *rest = names.folded(shared, width - len(kernel) - len(_GAP))
    lines = [Text.assemble(_text(kernel, "bold"), _text(_GAP + first if first else "", "dim"))]
    return lines + [_text(" " * len(kernel) + _GAP + line, "dim") for line in rest]


def _aligned(lines: Sequence[_Line], width: int) -> Iterator[Text]:
    """Yield a table's lines. A name that leaves its cells no room stands above them."""
    room = width - _cells_width(lines)
    name_width = max(_NARROWEST_NAMES, *(len(line.name) for line in lines if len(line.name) <= max(room, 0)))
    for line, cells in zip(lines, _joined([line.cells for line in lines]), strict=True):
        fits = len(line.name) <= name_width
        if not fits:
            yield from (_text(_GAP + part) for part in names.folded(line.name, width - len(_GAP)))
        if cells or (fits and line.name):
            yield Text.assemble(_text(_GAP + (line.name if fits else "").ljust(name_width) + _GAP), cells)


def rankings(report: Report, width: int, full: bool) -> list[list[Text]]:
    """Return a table for each kernel and pool, with each case's variants from the fastest down."""
    tables = []
    for kernel, columns in sorted(_kernels(report, full).items()):
        for column in columns:
            cases: dict[str, list[Result]] = defaultdict(list)
            for result in sorted(column.results.values(), key=_fastest_first):
                cases[result.case].append(result)
            order = sorted(cases, key=figures.natural_order)
            shared, short = ("", {}) if full else names.without_shared_parts(order)
            headings = ("variant", "time", "throughput", "against default", "error", "engine")
            rows = [
                _Line("" if place else short.get(case, case), _ranked(result, len(cases[case]) > 1))
                for case in order
                for place, result in enumerate(cases[case])
            ]
            used = [any(row.cells[at] for row in rows) for at in range(len(headings))]
            heading = _Line("", [_text(word * wanted, "dim") for word, wanted in zip(headings, used, strict=True)])
            device = _text(f"{_GAP}{column.device}, {column.driver}", "bold")
            tables.append([*_title(kernel, shared, width), device, *_aligned([heading, *rows], width)])
    return [*tables, *filter(None, [list(_owed(report))])]


def _ranked(result: Result, has_rivals: bool) -> list[Text]:
    time = str(result.verdict) if result.head_us is None else figures.duration(result.head_us)
    error = figures.errors(result.model_copy(update={"base_error": None}))
    style = STYLES.get(result.verdict, "bold" if result.benchmark.is_default and has_rivals else "")
    cells = (result.variant, time, figures.throughput(result), figures.change(result), error, result.engine or "")
    return [_text(cell, style) for cell in cells]


def _fastest_first(result: Result) -> tuple[bool, float, bool]:
    return result.head_us is None, result.head_us or 0, not result.benchmark.is_default
