"""The names of a harness's benchmarks, most of which are known only once it has run."""

import re
from collections.abc import Sequence

from vkfarm.model.benchmark import DEFAULT, benchmark_filter
from vkfarm.model.record import digest

WHOLE = "(all rows)"
"""The case of a result that speaks for the whole harness, such as a failed build."""
SHARED_DIGITS = 32


def benchmark(harness: str, row: str) -> str:
    return f"{harness}/{DEFAULT}/{row}"


def may_select(glob: str, harness: str) -> bool:
    """Whether `--only GLOB` could match a row, whatever the rows turn out to be."""
    start = benchmark(harness, "")
    fixed = re.split(r"[*?\[]", glob)[0]
    whole = benchmark_filter([glob])(start.removesuffix("/"))
    return whole or glob.startswith(start) or (fixed != glob and start.startswith(fixed))


def selects(globs: Sequence[str], harness: str, rows: Sequence[str]) -> list[str]:
    """The rows that --only leaves."""
    wanted = benchmark_filter(globs)
    return [row for row in rows if wanted(benchmark(harness, row))]


def spelt_out(globs: Sequence[str], harness: str) -> list[str]:
    """The rows that --only names in full. Brackets are common in names, so they do not make a glob here."""
    start = benchmark(harness, "")
    rows = (glob.removeprefix(start) for glob in globs if glob.startswith(start) and not {"*", "?"} & set(glob))
    return list(dict.fromkeys(rows))


def stand_ins(globs: Sequence[str], harness: str) -> list[str]:
    """The rows under which to file what befalls the whole harness, so that who asked for one by name finds it."""
    rows = spelt_out(globs, harness)
    return rows if globs and len(rows) == len(set(globs)) else list(dict.fromkeys([*rows, WHOLE]))


def row_plan(plan: str, row: str) -> str:
    """A row's digest. It starts like its harness's, so that the rows once measured under a plan can be found."""
    return plan[:SHARED_DIGITS] + digest(row.encode(errors="replace"))[SHARED_DIGITS:]
