"""Verdicts, and the result for one benchmark on one pool."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.gap import Gap
from vkfarm.model.record import Record


class Verdict(StrEnum):
    """What a run says of one benchmark on one pool. The members are in the order in which a reader needs them."""

    WRONG = "wrong"
    FAILED = "failed"
    SLOWER = "slower"
    FASTER = "faster"
    UNDECIDED = "undecided"
    REMOVED = "removed"
    UNSUPPORTED = "unsupported"
    BROKEN = "broken"
    NEW = "new"
    SAME = "same"
    UNCHANGED = "unchanged"

    @classmethod
    def where(cls, belongs: Callable[["Verdict"], bool]) -> list[str]:
        """Return a group's values, as a parameter for SQL: `Verdict.where(lambda verdict: verdict.is_fault)`."""
        return [verdict.value for verdict in cls if belongs(verdict)]

    @property
    def rank(self) -> int:
        """Return the verdict's place in the order of importance, from 0."""
        return _RANKS[self]

    @property
    def is_new_fault(self) -> bool:
        """Head is wrong or fails, and its plan is not base's."""
        return self in (Verdict.WRONG, Verdict.FAILED)

    @property
    def is_fault(self) -> bool:
        """Head is wrong or fails, whether or not base did too."""
        return self.is_new_fault or self is Verdict.BROKEN

    @property
    def is_change(self) -> bool:
        """The time changed by more than the threshold allows."""
        return self in (Verdict.SLOWER, Verdict.FASTER)

    @property
    def is_decided(self) -> bool:
        """Both sides were timed, and the statistics reached a verdict."""
        return self.is_change or self is Verdict.SAME

    @property
    def is_steady(self) -> bool:
        """Head takes as long as base."""
        return self in (Verdict.SAME, Verdict.UNCHANGED)

    @property
    def is_no_slower(self) -> bool:
        """Head is known to take no longer than base."""
        return self.is_steady or self is Verdict.FASTER

    @property
    def is_problem(self) -> bool:
        """Head is slower or at fault, which the history of the main branch tracks until it is fixed."""
        return self.is_fault or self is Verdict.SLOWER

    @property
    def is_bisectable(self) -> bool:
        """Head runs, and is slower or wrong, so a search can find the commit that made it so."""
        return self in (Verdict.SLOWER, Verdict.WRONG)

    @property
    def needs_no_base(self) -> bool:
        """Head ran, and was judged without base's time."""
        return self in (Verdict.NEW, Verdict.WRONG)

    @property
    def may_be_inherited(self) -> bool:
        """Head cannot run, for a reason that may have held before the change."""
        return self in (Verdict.UNSUPPORTED, Verdict.BROKEN)

    @property
    def is_absent(self) -> bool:
        """Head has no such benchmark on this pool."""
        return self in (Verdict.REMOVED, Verdict.UNSUPPORTED)

    @property
    def cannot_run(self) -> bool:
        """Head is absent or at fault, so it has no time."""
        return self.is_absent or self.is_fault


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}


class Samples(Record):
    """The times of one replicate in microseconds, in the order taken. The nth times of the sides make a pair."""

    base: tuple[float, ...] = ()
    head: tuple[float, ...]


class Result(Record):
    benchmark: BenchmarkName
    verdict: Verdict
    change: float | None = None
    """The change in time is head / base - 1, so positive is slower. In a ranking, the base is the first arm."""
    interval: tuple[float, float] | None = None
    base_us: float | None = None
    head_us: float | None = None
    base_error: float | None = None
    head_error: float | None = None
    """Each is the least `tolerance` under which that side's float outputs would pass against their references."""
    engine: str | None = None
    detail: str = ""
    threshold: float | None = None
    coverage_lost: bool = False
    """Base could be measured here and head cannot."""
    gaps: tuple[Gap, ...] = ()
    """What the verdict does not vouch for."""
    base_plan: str | None = None
    head_plan: str | None = None
    flops: float | None = None
    bytes: float | None = None
    samples: tuple[Samples, ...] = ()
    base_statistics: dict[str, float] = {}
    head_statistics: dict[str, float] = {}
    """What the driver's compiler made of each side, under the driver's own names."""
    conditions: dict[str, float | str] = {}
    """The sensors' readings, the cache mode, and how many replicates were retaken."""
    undo: dict[str, Any] = {}
    """The keys of an override under which head gives base's plan, where there is one."""

    @property
    def lost_accuracy(self) -> bool:
        """Return whether head's error is several times base's, and more than a few roundings in f32."""
        return self.base_error is not None and (self.head_error or 0) > max(4 * self.base_error, 1e-6)

    @property
    def kernel(self) -> str:
        return self.benchmark.kernel

    @property
    def variant(self) -> str:
        return self.benchmark.variant

    @property
    def case(self) -> str:
        return self.benchmark.case
