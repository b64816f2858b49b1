"""This is the interface between planning and a source of benchmarks."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from vkfarm.model.benchmark import BenchmarkName, benchmark_filter
from vkfarm.model.device import Pool
from vkfarm.model.job import Job, Measurement, ShaderJob
from vkfarm.model.result import Result
from vkfarm.model.run import Selection


class FleetView:
    """A source asks this about the pools. These are the answers without a farm; the coordinator overrides them."""

    def takes(self, pool: Pool, job_kind: str) -> bool:
        """Return whether some worker of the pool runs this kind of job."""
        return True

    def owes_check(self, pool: Pool, plan: str) -> bool:
        """Return whether the pool should measure this plan although base has it too, since it never has."""
        return False

    def known_rows(self, pool: Pool, plan: str) -> list[str]:
        """Return the rows that a program has printed on the pool under this plan's digest."""
        return []


@dataclass(frozen=True)
class PlanRequest:
    pools: Sequence[Pool]
    selection: Selection
    changed: Sequence[str]
    """The paths that differ between base and head."""
    ranking: bool
    """Whether a case's variants are timed against each other, as `bench` does, and not against base."""
    fleet: FleetView


@dataclass(frozen=True)
class Work:
    """Work is one pool's part of a run."""

    jobs: list[Job] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    """The results that planning settled without a device."""

    @property
    def expected_results(self) -> int:
        return len(self.results) + sum(job.expected_results for job in self.jobs)

    @property
    def measurements(self) -> list[Measurement]:
        """Return the measurements whose plans are known before a job runs."""
        return [measurement for job in self.jobs if isinstance(job, ShaderJob) for measurement in job.measurements]


@dataclass
class SourcePlan:
    """A source's plan is what it adds to a run."""

    work: dict[str, Work]
    """The work of every pool of the request, by the pool's key."""
    modules: dict[str, bytes] = field(default_factory=dict)
    """The SPIR-V that the jobs need, by digest."""
    archives: dict[str, bytes] = field(default_factory=dict)
    """The source archives that the jobs need, by digest."""
    notes: list[str] = field(default_factory=list)
    paths: dict[str, list[str]] = field(default_factory=dict)
    """The files that each kernel reads. The run shows their diff."""
    uncovered: set[str] = field(default_factory=set)
    """The changed files that this source watches and does not measure."""
    covered: set[str] = field(default_factory=set)
    """The changed files that this source measures, so that no other source reports them as uncovered."""
    compiler: str = ""
    """The version of the compiler that built the modules."""


class BenchmarkSource(ABC):
    """The benchmarks that one description, such as a manifest, defines for a run's revisions."""

    noun: ClassVar[str]
    """The word by which messages call one of its `kernels`."""

    @property
    @abstractmethod
    def title(self) -> str:
        """Return what messages call this source."""

    @property
    @abstractmethod
    def kernels(self) -> Collection[str]:
        """Return the first parts of its benchmarks' names. No two sources of a run may share one."""

    @abstractmethod
    def benchmarks(self) -> Iterator[BenchmarkName]:
        """Yield its benchmarks' names, with `*` for a part that is known only after running."""

    def may_select(self, glob: str) -> bool:
        """Return whether `--only GLOB` could match one of its benchmarks."""
        return any(map(benchmark_filter([glob]), self.benchmarks()))

    def watches(self, changed: Sequence[str]) -> bool:
        """Return whether a change to these paths may matter on any device. Nothing is built to find out.

        A source that returns False has read, from the run's head tree, every file that it might measure.
        """
        return True

    @abstractmethod
    def plan(self, request: PlanRequest) -> SourcePlan:
        """Return each pool's jobs, and the results that need no device."""

    @abstractmethod
    def plan_digest(self, pool: Pool, benchmark: BenchmarkName) -> str:
        """Return a digest that is equal for heads at which the benchmark does equal work; empty if head cannot run it.

        A bisection uses it to skip commits.
        """
