"""The one report from which the terminal, the API, the dashboard and the comment are all drawn."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from vkfarm.errors import ErrorCode
from vkfarm.git.repository import Commit
from vkfarm.model.device import UNKNOWN, Pool
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import ExternalOrigin, Origin, RunKind
from vkfarm.report.searches import AnySearchOutcome, SearchOutcome

RunState = Literal["planning", "waiting", "running", "done", "refused", "cancelled"]


class Acceptance(Record):
    """A maintainer's word that a commit is meant as it is. The policy says what that covers."""

    author: str
    reason: str
    covers: tuple[tuple[str, str, str], ...] | None = Field(default=None, exclude_if=lambda covers: covers is None)
    """Where only some regressions were accepted, this has the pool, the benchmark and the verdict of each."""


class PoolReport(Record):
    """One pool's part of a run."""

    pool: Pool
    state: Literal["running", "done", "missing"] = "done"
    """A pool is `missing` when it owes results and no device is working on them."""
    source: Origin = "fleet"
    required: bool = True
    expected: int
    finished: int
    results: tuple[Result, ...] = ()

    @property
    def is_external(self) -> bool:
        return self.source in get_args(ExternalOrigin)

    @property
    def mark(self) -> str:
        """Return what must follow this pool's name, so that nothing passes for a live measurement."""
        return f" ({self.source})" if self.is_external else ""

    @property
    def label(self) -> str:
        return self.pool.label + self.mark

    @property
    def family(self) -> str:
        """Return the name that groups this pool with its vendor's other GPUs, or its own if the vendor is unknown."""
        return self.label if self.pool.vendor == UNKNOWN else self.pool.vendor + self.mark


class Report(Record):
    """The facts of a run. Whether they pass is decided in `policy`."""

    run: int | None = None
    """The run's number, which is None for a run made without a farm."""
    kind: RunKind = "compare"
    source: Origin = "fleet"
    state: RunState = "done"
    repo: str | None = None
    revision: str = ""
    """Head as the user named it."""
    head: Commit | None = None
    """Head is None for the working tree, and until the revision is resolved."""
    base: Commit | None = None
    created_at: datetime | None = None
    error: str = ""
    """Why the run was refused, or what its planning waits for."""
    error_code: ErrorCode | None = Field(default=None, exclude_if=lambda code: code is None)
    notes: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()
    """The changed files under `watch` that no benchmark reads."""
    on_main_branch: bool = False
    """Head was on the main branch when the farm planned the run."""
    acceptance: Acceptance | None = None
    progress: tuple[str, ...] = ()
    """The steps that running jobs are at, such as a harness's build."""
    pools: tuple[PoolReport, ...] = ()
    summary: str = ""
    """What a search has found, in one line."""
    outcome: AnySearchOutcome = SearchOutcome()

    def results(self) -> Iterator[tuple[PoolReport, Result]]:
        return ((pool, result) for pool in self.pools for result in pool.results)

    def labels(self) -> list[str]:
        """Return a distinct name for each pool: the driver is added where two share a model, and then the system."""
        labels = [part.label for part in self.pools]
        for extras in ([part.pool.driver for part in self.pools], [part.pool.os for part in self.pools]):
            labels = [
                f"{label}, {extra}" if labels.count(label) > 1 else label
                for label, extra in zip(labels, extras, strict=True)
            ]
        return labels

    def labelled_pools(self) -> list[tuple[str, PoolReport]]:
        return list(zip(self.labels(), self.pools, strict=True))

    @property
    def settled(self) -> bool:
        """Nothing more is on its way, until a missing pool returns."""
        return self.state not in ("planning", "running")

    @property
    def nothing_ran(self) -> bool:
        """No benchmark was measured, found unchanged or newly at fault."""
        return all(
            result.verdict.cannot_run and not result.verdict.is_new_fault and not _has_faulty_plan_of_base(result)
            for _, result in self.results()
        )


def _has_faulty_plan_of_base(result: Result) -> bool:
    """Return whether a first check found an unchanged plan at fault, which later runs will call `unchanged`."""
    return result.verdict is Verdict.BROKEN and result.head_plan is not None and result.head_plan == result.base_plan
