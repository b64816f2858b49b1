"""The rows of any table that has names and times or rates."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from vkfarm.errors import InputError
from vkfarm.formats.ggml import Listings, device_used
from vkfarm.formats.model import Entry, Hints, Place, Row, timed, untimed
from vkfarm.formats.names import with_parameters
from vkfarm.formats.tables.columns import Figures, Unit, columns_of, unit_in
from vkfarm.formats.tables.grid import GridRow, Header, grid_rows
from vkfarm.formats.text import MICROSECONDS, decimal_mark, table_number
from vkfarm.formats.vendors import vendor
from vkfarm.formats.words import device_in, without_side
from vkfarm.model.device import UNKNOWN

COLUMN = "column"
"""An entry has this label where its table has several columns of figures."""
LLAMA_TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?d(\d{1,9}))?")
_FIGURE = re.compile(r"[~≈]?([-+]?\d[\d.,']*(?: \d{3}[\d.,]*)*(?:[eE][-+]?\d+)?) ?(.*)")
_QUANTITY = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)? ?[a-zA-Zµ/%]{0,8}(?: .*)?")
_CLOCK = re.compile(r"(\d{1,4})(?::|m ?|min )(\d\d?(?:\.\d+)?) ?s?(?!\S)")
_MULTIPLE = re.compile(r"([kKMG])\b ?(.*)")
_PREFIXED = re.compile(r"([kmgt])(?:(i)?b/|ops|flop|elem|item|pix|sample|tok|req|ray)")
_SPELT_OUT = {"nsec": 1e-3, "usec": 1.0, "msec": 1e3, "secs": 1e6, "min": 6e7, "mins": 6e7, "minutes": 6e7, "h": 3.6e9}
"""These are units only in a cell, since a header's `min` is the least time."""
_FAILURE = re.compile(r"crash|error|fail|abort|segfault|\boom\b|device ?lost|hang|timed? ?out", re.IGNORECASE)
_ABSENCE = re.compile(r"n/?a|not supported|unsupported|skip(?:ped)?|[-\u2013\u2014]+", re.IGNORECASE)
_NAMES = ("test", "name", "benchmark", "kernel", "op", "operation", "shader", "function", "layer", "case")
_DEVICES = ("gpu", "gpu_info", "device", "card", "gpu_name", "device_name", "hardware", "adapter", "cpu")
_TIE_BREAKERS = ("backend", "size", "build")
_HEADING = re.compile(r"#{1,6} +([^\[\s].*)")
_BARE_ROW = re.compile(
    rf"\s*(?:[-*] )?([A-Za-z][^=|:]{{0,300}}?)(?::\s|\s)\s{{0,200}}([\d.,]+ ?(?:{'|'.join(MICROSECONDS)}))\s*"
)


def recognises(text: str) -> bool:
    return any(row.is_whole and any(map(_FIGURE.match, row.cells)) for row in _grid(text))


def why_empty(text: str) -> str:
    return "its table has no rows"


def llama_test_name(prompt: int, generated: int, depth: int) -> str:
    test = "+".join(f"{kind}{tokens}" for kind, tokens in (("pp", prompt), ("tg", generated)) if tokens)
    return (test or "unnamed") + (f"@d{depth}" if depth else "")


def implied_header(cells: list[str]) -> Header:
    """Return the columns of llama-bench's row without its header: only the outer ones have fixed places."""
    if len(cells) < 6 or not cells[-2] or not LLAMA_TEST.fullmatch(cells[-2]):
        return ()
    return ("model", "size", "params", "backend", *(f"column{at}" for at in range(5, len(cells) - 1)), "test", "t/s")


def _grid(text: str) -> list[GridRow]:
    """Return the rows of the text's tables, or else its lines of a name and a time if there are several."""
    if rows := list(grid_rows(text, lambda header: bool(columns_of(header).figures), implied_header)):
        return [row for row in rows if not row.is_summary]
    bare = ((number, _BARE_ROW.fullmatch(line)) for number, line in enumerate(text.split("\n"), 1))
    rows = [GridRow(number, ("name", "time"), [found[1].strip(), found[2]]) for number, found in bare if found]
    return [row for row in rows if not row.is_summary] if len(rows) > 1 else []


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    rows = _grid(text)
    cells = [row.cells[column.position] for row in rows if row.is_whole for column in columns_of(row.header).figures]
    figures = [found[1] for cell in cells if (found := _FIGURE.match(cell))]
    hints = hints._replace(decimal=hints.decimal or decimal_mark(figures))
    grouped = next((cell for cell in cells if re.fullmatch(r"[1-9]\.\d{3}", cell)), None)
    if grouped and not hints.decimal and any(re.fullmatch(r"[1-9]\d\d", cell) for cell in cells):
        raise InputError(f"{grouped} has two meanings: give --decimal comma or --decimal point")
    listings = Listings(text, [row.line for row in rows])
    lines = enumerate(text.split("\n"), 1)
    headings = [(0, "unnamed"), *((number, found[1]) for number, line in lines if (found := _HEADING.match(line)))]
    read: list[Entry] = []
    for row in _filled_down(rows):
        if row.is_whole:
            read += _row_entries(row, listings, headings[bisect_left(headings, (row.line, "")) - 1][1], hints)
        else:
            reason = f"line {row.line} does not have its table's columns"
            place = device_used(listings.at(row.line), {}).place
            read.append(Entry(place, untimed(f"unnamed/line {row.line}", "unreadable", reason), row.line))
    return _with_tie_breakers(read)


def _filled_down(rows: list[GridRow]) -> Iterator[GridRow]:
    """A device or a model that is written only in the first of its rows holds for those below."""
    above: GridRow | None = None
    for row in rows:
        if above and above.header == row.header and above.is_whole and row.is_whole:
            spanning = {at for at, key in columns_of(row.header).keys.items() if key in (*_DEVICES, "model")}
            for at in spanning:
                row.cells[at] = row.cells[at] or above.cells[at]
        yield (above := row)


def _with_tie_breakers(read: list[Entry]) -> Iterator[Entry]:
    """Backend, size and build are part of a name only where nothing else tells two rows apart."""
    values: dict[tuple[Place, str, str], set[str]] = defaultdict(set)
    for entry in read:
        for key in _TIE_BREAKERS:
            values[entry.place, entry.row.name, key].add(entry.row.settings.get(key, ""))
    for entry in read:
        varying = [key for key in _TIE_BREAKERS if len(values[entry.place, entry.row.name, key]) > 1]
        yield entry.renamed({key: entry.row.settings.get(key, "") for key in varying})


def _row_entries(row: GridRow, listings: Listings, heading: str, hints: Hints) -> Iterator[Entry]:
    columns = columns_of(row.header)
    first = columns.figures[0].position or len(row.cells)
    named = {key: row.cells[at] for at, key in columns.keys.items() if at < first}
    trailing = {key: row.cells[at] for at, key in columns.keys.items() if at > first}
    settings = named | {key: cell for key, cell in trailing.items() if cell.isdigit() or not _QUANTITY.fullmatch(cell)}
    place, modes = device_used(listings.at(row.line), settings)
    if column := next((key for key in _DEVICES if re.search(r"[^\W\d]", settings.get(key, ""))), None):
        place, modes = Place(settings.pop(column)), {}
        named.pop(column, None)
    test = LLAMA_TEST.fullmatch(named.get("test") or "none")
    prompt, generated, depth = (int(group or 0) for group in test.groups()) if test else (0, 0, 0)
    name = "" if columns.figures[0].kernel else _take_name(named, heading, any("noise" in name for name in row.fields))
    settings = {key: cell for key, cell in settings.items() if key in named or key in trailing}
    for key in ("backend", "build", "n_kv", *(("size", "params") if test else ())):
        named.pop(key, None)
    for figures in columns.figures:
        own = figures.kernel or (llama_test_name(prompt, generated, depth) if test else name)
        read = _row(with_parameters(own, named, call=bool(test)), row, figures, prompt + generated, hints)
        if read:
            labels = {COLUMN: figures.label} if figures.label and len(columns.figures) > 1 else {}
            is_device = vendor(figures.label) != UNKNOWN
            where = Place(device_in(figures.label)) if is_device else place
            yield Entry(where, read.with_settings({**modes, **settings}), row.line, labels)


def _take_name(named: dict[str, str], heading: str, under_heading: bool) -> str:
    """Remove and return the cell that names the row. nvbench's name is in the heading, and its cells are axes."""
    key = next(
        (key for key in _NAMES if key in named), next((key for key in named if key not in ("build", "branch")), "")
    )
    if key and not under_heading and (key in _NAMES or not _FIGURE.match(named[key])):
        return named.pop(key) or "unnamed"
    return heading if under_heading and without_side(heading) else "table"


def _row(name: str, row: GridRow, column: Figures, tokens: int, hints: Hints) -> Row | None:
    cell = row.cells[column.position]
    if not (figure := _FIGURE.match(cell)):
        if _FAILURE.search(cell):
            return untimed(name, "failed", cell)
        if _ABSENCE.fullmatch(cell):
            return untimed(name, "unsupported", cell)
        is_prose = not any(map(_FIGURE.match, row.cells)) and len(cell.split()) > 1
        return None if is_prose else untimed(name, "unreadable", f"line {row.line} has no figure: {cell[:40]!r}")
    if clock := _CLOCK.match(cell):
        return timed(name, (60 * int(clock[1]) + float(clock[2])) * 1e6)
    suffix, scale = figure[2].partition("(")[0], 1.0
    if multiple := _MULTIPLE.fullmatch(suffix):
        suffix, scale = multiple[2], 1e3 ** ("kmg".index(multiple[1].lower()) + 1)
    word = suffix.partition(" ")[0]
    in_cell = Unit(word, "lower") if word in _SPELT_OUT else unit_in(suffix)
    if not in_cell and column.unit.name and word.isalpha():
        return untimed(name, "unreadable", f"line {row.line}: {word[:40]!r} is not a known unit")
    in_row = in_cell or unit_in(row.fields.get("unit") or row.fields.get("time_unit", ""))
    unit = in_row or (column.unit if column.unit.better else Unit("", hints.better))
    if not unit.better:
        raise InputError(
            f"line {row.line}: {row.header[column.position]!r} has no unit: give --better higher or --better lower"
        )
    try:
        value = table_number(figure[1], hints.decimal, row.line) * scale
    except ValueError as error:
        return untimed(name, "unreadable", str(error))
    if microseconds := MICROSECONDS.get(unit.name) or _SPELT_OUT.get(unit.name):
        return timed(name, value * microseconds)
    if not value > 0:
        return untimed(name, "unreadable", f"{cell[:40]} is not a usable figure")
    if tokens and unit.name in ("t/s", "tok/s", "tokens/s"):
        return timed(name, tokens * 1e6 / value)
    if prefix := _PREFIXED.match(unit.name):
        value *= (1024 if prefix[2] else 1000) ** ("kmgt".index(prefix[1]) + 1)
    return timed(name, 1e9 / value if unit.better == "higher" else value).as_relative()
