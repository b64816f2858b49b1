"""Helpers that clean pasted text, and read the numbers, JSON and SQL inside it."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from vkfarm.errors import InputError

DecimalMark = Literal["point", "comma"]
MICROSECONDS = {
    "ps": 1e-6,
    "ns": 1e-3,
    "us": 1.0,
    "µs": 1.0,
    "μs": 1.0,
    "ms": 1e3,
    "s": 1e6,
    "sec": 1e6,
    "seconds": 1e6,
}

# People paste colour codes with the escape character, with a picture of it, and without it.
_COLOUR = re.compile(r"(?:\x1b|\^\[|[←␛\ufffd])\[[0-9;]{0,20}[A-Za-z]|\[[0-9;]{1,20}m(?![a-z]*\])")
_QUOTE_MARKS = re.compile(r"^ {0,3}(?:> ?)+", re.MULTILINE)
_SPACES = str.maketrans({"\xa0": " ", "\u202f": " ", "\ufeff": None, "\u200b": None, "\0": None})
_BOX_DRAWING = {code: "|" if chr(code) in "│┃║" else "-" for code in range(0x2500, 0x2571)}
_VALUE = r"(?:-?[\d.]+(?:[eE][-+]?\d+)?|true|false|null|NaN|-?Infinity)\s*(?:[,\]]|$)"
_JSON_LINE = re.compile(rf'\s*(?:[{{}}\]",]|{_VALUE}|\[\s*(?:$|[{{\[\]"]|{_VALUE}))')
_BLANK = re.compile(r"\s*")
_INSERT = re.compile(r"INSERT INTO (\w+) ?\(([\w, ]*)\) VALUES ?\((.*)\);?")
_DECIMAL_COMMA = re.compile(r"\d+,(?:\d{1,2}|\d{4,})(?:[eE][-+]?\d+)?|(?:0|\d{4,}|\d{1,3}(?:[. ']\d{3})+),\d+")
_GROUPED = re.compile(r"\d{1,3}(?:[, ']\d{3})+\.\d+|\d{1,3}(?:[ ']\d{3})+|\d{1,3}(?:,\d{3}){2,}")
_TWO_MEANINGS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def clean(text: str) -> str:
    """Remove colour codes, quote marks and odd spaces. Lines keep their numbers."""
    return _QUOTE_MARKS.sub("", _plain(text))


def quoted_lines(text: str) -> set[int]:
    """Return the numbers of the lines from which `clean` removes quote marks."""
    return {number for number, line in enumerate(_plain(text).split("\n"), 1) if _QUOTE_MARKS.match(line)}


def _plain(text: str) -> str:
    return _COLOUR.sub("", re.sub(r"\r{0,2}\n|\r", "\n", text)).translate(_SPACES | _BOX_DRAWING)


def number(value: object) -> float:
    """Parse a number in any common notation. `1,234` could be two different ones, and raises ValueError."""
    text = str(value).strip()
    if _DECIMAL_COMMA.fullmatch(text):
        text = re.sub("[. ']", "", text).replace(",", ".")
    elif _GROUPED.fullmatch(text):
        text = re.sub("[, ']", "", text)
    try:
        return float(text)
    except ValueError:
        advice = ": write it with a decimal point and no commas" if "," in text else ""
        raise ValueError(f"{text[:40]!r} cannot be read as a number{advice}") from None


def decimal_mark(figures: Iterable[str]) -> DecimalMark | None:
    """Return the decimal mark of a table's figures, if those that have only one meaning agree on it."""
    clear = [figure for figure in figures if not _TWO_MEANINGS.fullmatch(figure)]
    commas = any(map(_DECIMAL_COMMA.fullmatch, clear))
    points = any(re.fullmatch(r"[\d, ']+\.\d+", figure) for figure in clear)
    return None if commas == points else "comma" if commas else "point"


def table_number(figure: str, decimal: DecimalMark | None, line: int) -> float:
    """Parse a table's figure. One such as `1,234` needs the decimal mark, and raises InputError without it."""
    if not (found := _TWO_MEANINGS.fullmatch(figure)):
        return number(figure)
    if found[1] == "," and not decimal:
        raise InputError(f"line {line}: {figure} has two meanings: give --decimal comma or --decimal point")
    is_decimal = (found[1] == ",") == (decimal == "comma")
    return float(figure.replace(found[1], "." if is_decimal else ""))


def json_objects(text: str) -> list[tuple[int, dict[str, Any]]]:
    """Return the objects of a document, a list or JSON lines, each with its line, whatever is logged between."""
    kept = "\n".join(line if _JSON_LINE.match(line) else "" for line in text.split("\n"))
    decoder, at, start, line = json.JSONDecoder(), 0, 0, 1
    found: list[tuple[int, Any]] = []
    try:
        while (blank := _BLANK.match(kept, at)) and blank.end() < len(kept):
            line, start = line + kept.count("\n", start, blank.end()), blank.end()
            value, at = decoder.raw_decode(kept, start)
            found += [(line, member) for member in (value if isinstance(value, list) else [value])]
    except json.JSONDecodeError as error:
        raise InputError(f"the JSON is damaged or cut short at line {error.lineno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError("the JSON is nested too deeply, or holds a number that is too long") from None
    return [(line, value) for line, value in found if isinstance(value, dict)]


def sql_rows(text: str, table: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the rows that the text would insert, each with its line. Nothing is executed."""
    for line_number, line in enumerate(text.split("\n"), 1):
        if (start := line.find(f"INSERT INTO {table}")) < 0:
            continue
        insert = _INSERT.fullmatch(line[start:].rstrip())
        names = [name.strip() for name in insert[2].split(",")] if insert else []
        values = next(csv.reader([insert[3]], quotechar="'", skipinitialspace=True)) if insert else []
        if not names or len(names) != len(values):
            raise InputError(f"the INSERT at line {line_number} is damaged or cut short")
        yield line_number, dict(zip(names, values, strict=True))
