"""The cells of the tables in a text: Markdown, tabs, CSV or columns aligned with spaces."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_ALIGNED = "  "
_SEPARATORS = ("|", "\t", ";", ",", _ALIGNED)
_RULE = re.compile(r"[-=:|+ \t]*")
_LONGEST_LINE = 20_000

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
        always = ("total", "totals", "grand total", "subtotal", "geomean", "overall_geomean")
        return first in always or (first in ("sum", "mean", "average") and self.cells[1:2] == [""])


def cells_of(line: str, separator: str) -> list[str]:
    if separator == "|":
        cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    elif separator == _ALIGNED:
        cells = re.split(r" {2,}", line.strip())
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t"), [])
    return [cell.strip().strip("*`").strip() for cell in cells]


def grid_rows(
    text: str, is_header: Callable[[Header], bool], implied: Callable[[list[str]], Header] = lambda cells: ()
) -> Iterator[GridRow]:
    """Yield the rows under each wanted header, whatever is logged between them.

    `implied` gives the header of a row that was pasted without one, if its cells leave no doubt.
    """
    headers: dict[str, Header] = {}
    lines = text.split("\n")
    for number, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        if _RULE.fullmatch(line) or len(line) > _LONGEST_LINE:
            continue
        splits = {separator: cells_of(line, separator) for separator in _SEPARATORS if separator in line.strip(" ")}
        if "|" in splits:
            splits = {"|": splits["|"]}
        if found := next((mark for mark, cells in splits.items() if _is_header(cells, is_header)), None):
            headers[found] = tuple(splits[found])
        elif (
            "|" in splits and "|" in below and "--" in below and _RULE.fullmatch(below) and not _has_figure(splits["|"])
        ):
            headers.pop("|", None)  # A table of something else begins.
        elif row := _row(number, line, splits, headers, implied):
            yield row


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
            return GridRow(number, header, [*cells, *[""] * len(header)][: len(header)])
        if own := implied(cells):
            return GridRow(number, own, cells)
        long_enough = len(cells) > len(header) / 2 and _has_figure(cells) and "=" not in cells[0].partition("(")[0]
        if header and sum(map(bool, cells)) > 1 and (long_enough or line.lstrip().startswith(("|", '"'))):
            damaged = damaged or GridRow(number, header, cells)
    return damaged
