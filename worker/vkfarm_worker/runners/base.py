"""This is the interface between a runner and those who give it jobs: a farm's worker, or a local run."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

from vkfarm.model.job import Job
from vkfarm.model.result import Result, Verdict

JobT = TypeVar("JobT", bound=Job)

REPORT_EVERY = 15.0


class JobContext(Protocol):
    """A runner gets a job's files through this, and reports its progress to it."""

    def fetch_modules(self, digests: Collection[str]) -> Mapping[str, bytes]:
        """Return at least these SPIR-V modules, by digest."""

    def fetch_archive(self, digest: str) -> bytes:
        """Return the archive that has this digest."""

    def report(self, text: str) -> None:
        """Tell whoever is waiting what the runner is doing."""

    def raise_if_cancelled(self) -> None:
        """Raise if the job is no longer wanted. A runner calls this often during long work that gives no result."""


@dataclass(frozen=True)
class LocalContext:
    """This is the context of a job whose files are in memory, and which only Ctrl-C ends."""

    modules: Mapping[str, bytes] = field(default_factory=dict)
    archives: Mapping[str, bytes] = field(default_factory=dict)
    say: Callable[[str], None] = lambda _: None

    def fetch_modules(self, digests: Collection[str]) -> Mapping[str, bytes]:
        return self.modules

    def fetch_archive(self, digest: str) -> bytes:
        return self.archives[digest]

    def report(self, text: str) -> None:
        self.say(text)

    def raise_if_cancelled(self) -> None:
        """A local job is never cancelled."""


@dataclass
class StepProgress:
    """This announces a long step of a job, and says now and then how far it has come."""

    context: JobContext
    text: str
    _started: float = field(default_factory=time.monotonic)
    _reported: float | None = None

    def tick(self, so_far: str = "") -> None:
        """Report if that is due, and raise if the job is no longer wanted. Without `so_far`, it gives the time."""
        self.context.raise_if_cancelled()
        if self._reported is None or time.monotonic() > self._reported + REPORT_EVERY:
            so_far = so_far or f"{time.monotonic() - self._started:.0f} s so far"
            self.context.report(self.text if self._reported is None else f"{self.text}: {so_far}")
            self._reported = time.monotonic()


class Runner(ABC, Generic[JobT]):
    """A runner turns jobs into results on one device. Making one starts nothing, and it may serve many jobs."""

    @abstractmethod
    def farm_job_kinds(self) -> tuple[str, ...]:
        """Return the kinds of job that this host is able and willing to take from a farm with this runner."""

    @abstractmethod
    def run(self, job: JobT, context: JobContext) -> Generator[Result, None, None]:
        """Yield the job's results as they are decided. The caller holds `device_lock` meanwhile.

        There is one result for each of `job.benchmarks`, or at least one if the job names none. Closing the generator
        stops the job.
        """

    def is_suspect(self, job: JobT, result: Result) -> bool:
        """Return whether a broken device could give this result, so that it counts only after a health check."""
        return result.verdict.is_fault or (result.verdict is Verdict.UNDECIDED and result.head_us is None)

    def warm_up(self) -> None:
        """Begin in the background what the next job would have to wait for. It needs no `device_lock`."""

    def close(self) -> None:
        """Release what the runner keeps between jobs. It can still be used afterwards."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
