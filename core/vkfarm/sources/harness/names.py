"""A harness's benchmarks are named after its rows, most of which are known only once it has run."""

import re
from collections.abc import Sequence

from vkfarm.model.benchmark import BenchmarkName, benchmark_filter
from vkfarm.model.record import digest

WHOLE = "(all rows)"
"""The case of a result that speaks for the whole harness, such as a failed build."""
SHARED_DIGITS = 32


def may_select(glob: str, harness: str) -> bool:
    """Return whether `--only GLOB` could match a row, whatever the rows turn out to be."""
    start = BenchmarkName.of(harness, case="")
    fixed = re.split(r"[*?\[]", glob)[0]
    whole = benchmark_filter([glob])(start.removesuffix("/"))
    return whole or glob.startswith(start) or (fixed != glob and start.startswith(fixed))


def selected_rows(globs: Sequence[str], harness: str, rows: Sequence[str]) -> list[str]:
    """Return the rows that `--only` selects."""
    wanted = benchmark_filter(globs)
    return [row for row in rows if wanted(BenchmarkName.of(harness, case=row))]


def spelt_out(globs: Sequence[str], harness: str) -> list[str]:
    """Return the rows that `--only` names in full. Brackets are common in names, so they do not make a glob here."""
    start = BenchmarkName.of(harness, case="")
    rows = (glob.removeprefix(start) for glob in globs if glob.startswith(start) and not {"*", "?"} & set(glob))
    return list(dict.fromkeys(rows))


def rows_for_whole(globs: Sequence[str], harness: str) -> list[str]:
    """Return the rows that get a verdict on the whole harness: those named in full, and WHOLE for any others."""
    rows = spelt_out(globs, harness)
    return rows if globs and len(rows) == len(set(globs)) else list(dict.fromkeys([*rows, WHOLE]))


def row_plan(plan: str, row: str) -> str:
    """Return a row's digest. It starts like its harness's, so that the rows measured under a plan can be found."""
    return plan[:SHARED_DIGITS] + digest(row.encode(errors="replace"))[SHARED_DIGITS:]
