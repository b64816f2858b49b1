"""The outcome for one benchmark on one pool."""

from enum import StrEnum
from typing import Any

from vkfarm.model.record import Record

DEFAULT = "default"


class Verdict(StrEnum):
    """In the order in which a reader needs them."""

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


class Samples(Record):
    """The times of one set-up in microseconds, in the order taken. The nth of each side make a pair."""

    base: tuple[float, ...] = ()
    head: tuple[float, ...]


class Result(Record):
    benchmark: str
    verdict: Verdict
    change: float | None = None
    """head / base - 1 in time, so that positive is slower. In a ranking, the base is the first arm."""
    interval: tuple[float, float] | None = None
    base_us: float | None = None
    head_us: float | None = None
    engine: str | None = None
    detail: str = ""
    threshold: float | None = None
    coverage_lost: bool = False
    """Base could be measured here and head cannot."""
    base_plan: str | None = None
    head_plan: str | None = None
    flops: float | None = None
    bytes: float | None = None
    samples: tuple[Samples, ...] = ()
    base_statistics: dict[str, float] = {}
    head_statistics: dict[str, float] = {}
    """What the driver's compiler made of each side, under the driver's own names."""
    conditions: dict[str, float | str] = {}
    """The sensors' readings, the cache mode, and how many set-ups were retaken."""
    undo: dict[str, Any] = {}
    """The keys of an override under which head gives base's plan, where there is one."""

    @property
    def kernel(self) -> str:
        return self.benchmark.partition("/")[0]

    @property
    def variant(self) -> str:
        return self.benchmark.partition("/")[2].partition("/")[0]

    @property
    def case(self) -> str:
        return self.benchmark.partition("/")[2].partition("/")[2]
