"""Helpers that clean pasted text, and read the numbers, JSON and SQL inside it."""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any

from vkfarm.errors import InputError

# People paste colour codes with the escape character, with a picture of it, and without it.
_COLOUR = re.compile(r"(?:\x1b|\^\[|[←␛\ufffd])\[[0-9;]{0,20}[A-Za-z]|\[[0-9;]{1,20}m(?![a-z]*\])")
_QUOTE_MARKS = re.compile(r"^ {0,3}(?:> ?)+", re.MULTILINE)
_SPACES = str.maketrans({"\xa0": " ", "\u202f": " ", "\ufeff": None, "\u200b": None, "\0": None})
_VALUE = r"(?:-?[\d.]+(?:[eE][-+]?\d+)?|true|false|null|NaN|-?Infinity)\s*(?:[,\]]|$)"
_JSON_LINE = re.compile(rf'\s*(?:[{{}}\]",]|{_VALUE}|\[\s*(?:$|[{{\[\]"]|{_VALUE}))')
_BLANK = re.compile(r"\s*")
_INSERT = re.compile(r"INSERT INTO (\w+) ?\(([\w, ]*)\) VALUES ?\((.*)\);?")
_DECIMAL_COMMA = re.compile(r"\d+,(?:\d{1,2}|\d{4,})(?:[eE][-+]?\d+)?|(?:0|\d{4,}|\d{1,3}(?:[. ']\d{3})+),\d+")
_GROUPED = re.compile(r"\d{1,3}(?:[, ']\d{3})+\.\d+|\d{1,3}(?:[ ']\d{3})+|\d{1,3}(?:,\d{3}){2,}")


def clean(text: str) -> str:
    """Remove colour codes, quote marks and odd spaces. Lines keep their numbers."""
    return _QUOTE_MARKS.sub("", _COLOUR.sub("", re.sub(r"\r{0,2}\n|\r", "\n", text)).translate(_SPACES))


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


def json_objects(text: str) -> list[dict[str, Any]]:
    """Return the objects of a JSON document, of a list or of JSON lines, whatever log lines lie between."""
    kept = "\n".join(line if _JSON_LINE.match(line) else "" for line in text.split("\n"))
    decoder, at = json.JSONDecoder(), 0
    found: list[Any] = []
    try:
        while (blank := _BLANK.match(kept, at)) and blank.end() < len(kept):
            value, at = decoder.raw_decode(kept, blank.end())
            found += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise InputError(f"the JSON is damaged or cut short at line {error.lineno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError("the JSON is nested too deeply, or holds a number that is too long") from None
    return [value for value in found if isinstance(value, dict)]


def sql_rows(text: str, table: str) -> Iterator[dict[str, str]]:
    """Yield the rows that the text would insert. Nothing is executed."""
    for line_number, line in enumerate(text.split("\n"), 1):
        if (start := line.find(f"INSERT INTO {table}")) < 0:
            continue
        insert = _INSERT.fullmatch(line[start:].rstrip())
        names = [name.strip() for name in insert[2].split(",")] if insert else []
        values = next(csv.reader([insert[3]], quotechar="'", skipinitialspace=True)) if insert else []
        if not names or len(names) != len(values):
            raise InputError(f"the INSERT at line {line_number} is damaged or cut short")
        yield dict(zip(names, values, strict=True))
