"""The cells of the tables in a text: Markdown, tabs, CSV or columns aligned with spaces."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_ALIGNED = "  "
_SEPARATORS = ("|", "\t", ";", ",", _ALIGNED)
_RULE = re.compile(r"[-=:|+ \t]*")
_LONGEST_LINE = 20_000
_MARKUP = re.compile(r"</?(?:b|i|em|strong|code|br) ?/?>|&nbsp;")
_SUMMARY = re.compile(r"(?:grand |sub)?total(?:s| time)?|overall|(?:overall_)?geo(?:metric )?mean")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}

Header = tuple[str, ...]


class GridRow(NamedTuple):
    line: int
    header: Header
    cells: list[str]
    """A row that is damaged has more or fewer cells than its header."""

    @property
    def is_whole(self) -> bool:
        return len(self.cells) == len(self.header)

    @property
    def fields(self) -> dict[str, str]:
        return {name.lower(): cell for name, cell in zip(self.header, self.cells, strict=False)}

    @property
    def is_summary(self) -> bool:
        """Return whether the row sums up the others. `sum` and `mean` may be benchmarks, unless cells are blank."""
        first = next(filter(None, self.cells), "").lower().rstrip(":")
        return bool(_SUMMARY.fullmatch(first)) or (first in ("sum", "mean", "average") and self.cells[1:2] == [""])


def cells_of(line: str, separator: str) -> list[str]:
    if separator == "|":
        cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    elif separator == _ALIGNED:
        cells = re.split(r" {2,}", line.strip())
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t"), [])
    return [_MARKUP.sub(" ", cell).translate(_FULL_WIDTH).strip().strip("*`").strip() for cell in cells]


def grid_rows(
    text: str, is_header: Callable[[Header], bool], implied: Callable[[list[str]], Header] = lambda cells: ()
) -> Iterator[GridRow]:
    """Yield the rows under each wanted header, whatever is logged between them.

    `implied` gives the header of a row that was pasted without one, if its cells leave no doubt.
    """
    headers: dict[str, Header] = {}
    lines, header_line = text.split("\n"), 0
    for number, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        if _RULE.fullmatch(line) or len(line) > _LONGEST_LINE:
            continue
        splits = {separator: cells_of(line, separator) for separator in _SEPARATORS if separator in line.strip(" ")}
        if "|" in splits:
            splits = {"|": _without_remark(line, splits["|"], headers.get("|", ()), below)}
        if found := next((mark for mark, cells in splits.items() if _is_header(cells, is_header)), None):
            above, cells = headers.get(found, ()), splits[found]
            if header_line == number - 1 and len(above) == len(cells) and not all(cells):  # A row of units.
                cells = [f"{name} {unit}".strip() for name, unit in zip(above, cells, strict=True)]
            headers[found], header_line = tuple(cells), number
        elif (
            "|" in splits and "|" in below and "--" in below and _RULE.fullmatch(below) and not _has_figure(splits["|"])
        ):
            headers.pop("|", None)  # A table of something else begins.
        elif row := _row(number, line, splits, headers, implied):
            yield row


def _without_remark(line: str, cells: list[str], header: Header, below: str) -> list[str]:
    """Drop what somebody wrote after the closing bar of a row or of a header."""
    is_open = line.lstrip().startswith("|") and not line.rstrip().endswith("|")
    columns = len(cells_of(below, "|")) if "|" in below and _RULE.fullmatch(below) else len(header)
    return cells[:-1] if is_open and len(cells) == columns + 1 else cells


def _has_figure(cells: list[str]) -> bool:
    return any(re.match(r"[-+]?[\d.,]+(?:\s|$)", cell) for cell in cells)


def _is_header(cells: list[str], is_wanted: Callable[[Header], bool]) -> bool:
    wordy = any(len(cell.split()) > 6 or "=" in cell for cell in cells)
    return len(cells) > 1 and not wordy and not _has_figure(cells) and is_wanted(tuple(cells))


def _row(
    number: int,
    line: str,
    splits: dict[str, list[str]],
    headers: dict[str, Header],
    implied: Callable[[list[str]], Header],
) -> GridRow | None:
    damaged = None
    for separator, cells in splits.items():
        if not any(cells):
            continue
        header = headers.get(separator, ())
        named = max((at for at, name in enumerate(header, 1) if name), default=0)
        if header and len(cells) >= named and (separator == _ALIGNED or not any(cells[len(header) :])):
            is_part = separator in ",;" and line.count('"') % 2  # A quoted cell goes on in another line.
            return GridRow(number, header, [*cells, *[""] * len(header)][: len(header) + is_part])
        if own := implied(cells):
            return GridRow(number, own, cells)
        long_enough = len(cells) > len(header) / 2 and _has_figure(cells) and "=" not in cells[0].partition("(")[0]
        if header and sum(map(bool, cells)) > 1 and (long_enough or line.lstrip().startswith(("|", '"'))):
            damaged = damaged or GridRow(number, header, cells)
    return damaged
