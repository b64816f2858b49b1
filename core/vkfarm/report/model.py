"""The one report from which the terminal, the API, the dashboard and the comment are all drawn."""

from collections.abc import Iterator
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal

from vkfarm.git.repository import Commit
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Pool
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import Kind, Origin

State = Literal["planning", "waiting", "running", "done", "refused", "cancelled"]
UNKNOWN = "unknown"
FAULTS = (Verdict.WRONG, Verdict.FAILED)
_DID_NOT_RUN = (Verdict.UNSUPPORTED, Verdict.BROKEN, Verdict.REMOVED)


class Status(IntEnum):
    """The command line's exit status."""

    PASSED = 0
    REGRESSED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class PoolReport(Record):
    pool: Pool
    state: Literal["running", "done", "missing"] = "done"
    """`missing`: results are owed, and no device is working on them."""
    source: Origin = "fleet"
    required: bool = True
    expected: int
    finished: int
    results: tuple[Result, ...] = ()

    @property
    def mark(self) -> str:
        """What must follow this pool's name, so that nothing passes for a live measurement."""
        return f" ({self.source})" if self.source in ("recorded", "imported") else ""

    @property
    def label(self) -> str:
        return self.pool.label + self.mark

    @property
    def family(self) -> str:
        """The name under which it is grouped with its vendor's other GPUs; its own, where the vendor is not known."""
        return self.label if self.pool.vendor == UNKNOWN else self.pool.vendor + self.mark


class Report(Record):
    run: int | None = None
    """None for a run made without a farm."""
    kind: Kind = "compare"
    source: Origin = "fleet"
    state: State = "done"
    repo: str | None = None
    revision: str = ""
    """Head as it was asked for."""
    head: Commit | None = None
    """None for the working tree, and until the revision is resolved."""
    base: Commit | None = None
    created_at: datetime | None = None
    error: str = ""
    """Why the run was refused, or what its planning waits for."""
    notes: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()
    """Changed files under `watch` that no benchmark reads."""
    pools: tuple[PoolReport, ...] = ()
    summary: str = ""
    outcome: dict[str, Any] = {}
    """What a search (tune, bisect) found: in one line, and as the keys that its JSON gains."""

    def results(self) -> Iterator[tuple[PoolReport, Result]]:
        return ((pool, result) for pool in self.pools for result in pool.results)

    def labels(self) -> list[str]:
        """A distinct name for each pool: the driver is added where two share a model, and then the system."""
        labels = [each.label for each in self.pools]
        for extra in ([each.pool.driver for each in self.pools], [each.pool.os for each in self.pools]):
            labels = [
                f"{label}, {more}" if labels.count(label) > 1 else label
                for label, more in zip(labels, extra, strict=True)
            ]
        return labels

    @property
    def settled(self) -> bool:
        """Nothing more is on its way, until a missing pool returns."""
        return self.state not in ("planning", "running")

    @property
    def nothing_ran(self) -> bool:
        return all(result.verdict in _DID_NOT_RUN for _, result in self.results())

    @property
    def status(self) -> Status:
        if self.state == "refused":
            return Status.BAD_INPUT
        if self.kind in ("tune", "bisect") and "status" in self.outcome:
            return Status(self.outcome["status"]) if self.state == "done" else Status.INCOMPLETE
        results = [result for _, result in self.results()]
        if any(is_regression(result) for result in results):
            return Status.REGRESSED
        incomplete = (
            self.state != "done"
            or self.nothing_ran
            or any(pool.required and pool.state != "done" for pool in self.pools)
            or any(result.verdict == Verdict.UNDECIDED or result.coverage_lost for result in results)
        )
        return Status.INCOMPLETE if incomplete else Status.PASSED


def is_regression(result: Result) -> bool:
    return result.verdict in FAULTS or (result.verdict == Verdict.SLOWER and result.variant == DEFAULT)
