"""A run with its samples, as one file."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field

from vkfarm.errors import InputError
from vkfarm.exchange import envelope
from vkfarm.exchange.consistency import inconsistency, unstorable
from vkfarm.exchange.pools import imported_origin, original_pool
from vkfarm.formats.vendors import is_software
from vkfarm.git.repository import Commit
from vkfarm.model.record import Record
from vkfarm.model.run import ExternalOrigin
from vkfarm.report.model import PoolReport, Report

MOST_POOLS = 100
MOST_RESULTS = 100_000
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class RunFile(Record):
    kind: Literal["compare", "bench"] = "compare"
    repo: str | None = None
    run: Annotated[int, Field(gt=0, lt=2**53)] | None = None
    """`repo` and `run` identify the run in the farm that the file, or its bundle, came from."""
    head: Commit | None = None
    """Head is None for a working tree."""
    base: Commit | None = None
    created_at: datetime | None = None
    notes: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()
    pools: tuple[PoolReport, ...]

    @classmethod
    def of(cls, report: Report) -> Self:
        if report.kind not in ("compare", "bench"):
            raise InputError(f"run {report.run} is of the kind {report.kind}: only compare and bench runs make a file")
        return cls(**{name: getattr(report, name) for name in cls.model_fields})

    @classmethod
    def unseal(cls, data: bytes) -> Self:
        found = envelope.unseal(data, "vkfarm-run", cls)
        if problem := next(found._inconsistencies(), ""):
            raise InputError(f"the run file is inconsistent: {problem}")
        return found

    def seal(self) -> bytes:
        return envelope.seal("vkfarm-run", self.model_dump(mode="json"))

    def report(self, source: ExternalOrigin = "imported") -> Report:
        """Return the file as a report of its own, which no farm knows."""
        pools = tuple(part.model_copy(update={"source": imported_origin(part, source)}) for part in self.pools)
        revision = self.head.hash if self.head else "a working tree"
        return Report(**{**dict(self), "run": None, "pools": pools}, source=source, revision=revision)

    def _inconsistencies(self) -> Iterator[str]:
        if len(self.pools) > MOST_POOLS or sum(len(part.results) for part in self.pools) > MOST_RESULTS:
            yield f"it has more than {MOST_POOLS} pools or {MOST_RESULTS:,} results"
        if not any(part.results for part in self.pools):
            yield "it has no results"
        if any(commit and not _HASH.fullmatch(commit.hash) for commit in (self.head, self.base)):
            yield "a commit is not a full hash"
        if self.kind == "bench" and self.base:
            yield "a bench run has no base"
        if len({part.pool.key for part in self.pools}) < len(self.pools):
            yield "a pool appears twice"
        if unstorable(self.model_dump(exclude={"pools": {"__all__": {"results"}}})):
            yield "it holds a NUL character or broken Unicode"
        for part in self.pools:
            yield from (f"{part.pool.name[:100]}: {problem}" for problem in _pool_inconsistencies(part))


def _pool_inconsistencies(part: PoolReport) -> Iterator[str]:
    pool = original_pool(part)
    if not pool.name.strip() or max(map(len, (pool.vendor, pool.name, pool.driver, pool.os))) > 500:
        yield "the device's name is empty, or too long"
    if (is_software(pool.name) and not pool.software) or (pool.software and pool.vendor in ("NVIDIA", "AMD", "Intel")):
        yield "a software device is labelled as a GPU"
    if not len(part.results) == part.finished <= part.expected <= MOST_RESULTS:
        yield f"it has {len(part.results)} results, but counts {part.finished} of {part.expected}"
    for benchmark, times in Counter(result.benchmark for result in part.results).items():
        if times > 1:
            yield f"{benchmark[:200]} appears twice"
    for result in part.results:
        if problem := inconsistency(result):
            yield f"{result.benchmark[:200]} {problem}"
