"""CSV files are written here so that no name becomes a formula."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

CsvRow = Mapping[str, object]


def as_csv(header: Sequence[str], rows: Iterable[CsvRow]) -> bytes:
    """Return the rows as CSV with a byte-order mark, without which Excel misreads UTF-8."""
    cells = [{name: _escape_formula(value) for name, value in row.items()} for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, header, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(cells)
    return text.getvalue().encode("utf-8-sig")


def _escape_formula(value: object) -> object:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
