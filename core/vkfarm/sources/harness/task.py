"""A task is one harness's share of a run on one pool, and a harness job carries it to a worker."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.gap import Gap, GapKind
from vkfarm.model.job import Job
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.sources.harness import names
from vkfarm.sources.harness.schema import ENGINE, Harness


class HarnessSide(Record):
    plan: str
    """The digest of the harness and of the files that trigger it."""
    archive: str = ""
    """The digest of the source. Empty when there is nothing to run."""
    trusted: bool = False
    """Whether its build may write to the compiler cache, which later builds read."""


class HarnessTask(Record):
    name: str
    harness: Harness
    origin: str
    """The repository. Builds and compiler caches are never shared between two."""
    base: HarnessSide | None
    head: HarnessSide
    threshold: float
    only: tuple[str, ...] = ()
    note: str = ""
    check_edits: str = ""
    """This lists the files of the check that head changes along with those that trigger the harness."""
    everything: bool = False
    """Whether recorded work is timed even where it is equal on both sides."""

    @property
    def is_untouched(self) -> bool:
        """Both sides have the same plan."""
        return self.base is not None and self.base.plan == self.head.plan

    @property
    def is_first_check(self) -> bool:
        """Head runs alone, since base has the same plan and the pool has never run it."""
        return self.base is not None and self.is_untouched and not self.base.archive

    @property
    def check_gaps(self) -> list[Gap]:
        """Return the gaps of every row that rests on head's check."""
        message = (
            f"Head also edits {self.check_edits}, so it passed a check of its own making. See that the check asks no "
            "less than before, or edit it in a change of its own. `check_paths` says which files are the check's."
        )
        return [Gap(kind=GapKind.CHECK_EDITED, message=message)] if self.check_edits else []

    @property
    def gaps(self) -> list[Gap]:
        """Return the gaps of every row that head times."""
        if self.base is None or self.harness.check or self.is_untouched:
            return self.check_gaps
        message = (
            f"The harness {self.name} has no check, so its times may be those of wrong code. "
            'Add `check = "COMMAND"` to it: a command that fails when the output is wrong.'
        )
        return [Gap(kind=GapKind.UNCHECKED, message=message)]

    def result(self, row: str, verdict: Verdict, *details: str, **fields: Any) -> Result:
        return Result(
            benchmark=BenchmarkName.of(self.name, case=row),
            verdict=verdict,
            detail="; ".join(filter(None, [self.note, *details])),
            engine=ENGINE,
            threshold=self.threshold,
            base_plan=names.row_plan(self.base.plan, row) if self.base else None,
            head_plan=names.row_plan(self.head.plan, row),
            **fields,
        )

    def whole(self, verdict: Verdict, *details: str, **fields: Any) -> list[Result]:
        """Return the results that give one verdict for all rows."""
        return [self.result(row, verdict, *details, **fields) for row in names.rows_for_whole(self.only, self.name)]

    def refused(self, cause: str) -> list[Result]:
        """Return the results for a pool that could have run the harness and did not: the run is incomplete."""
        gap = Gap(kind=GapKind.NOT_RUN, message=cause)
        return self.whole(Verdict.UNSUPPORTED, cause, coverage_lost=True, gaps=(gap,))


class HarnessJob(Job):
    """A job that builds and runs one harness. Only a worker that has opted in may claim it."""

    model_config = ConfigDict(populate_by_name=True)

    kind: Literal["harness"] = "harness"
    task: HarnessTask = Field(validation_alias="harness", serialization_alias="harness")
    """Stored jobs have it under the key `harness`."""

    @property
    def kernels(self) -> set[str]:
        return {self.task.name}
