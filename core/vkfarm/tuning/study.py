"""A study is the tuning of one kernel for one case and pool. All its state is plain data."""

from collections import defaultdict
from statistics import median
from typing import Literal

from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict

Configuration = dict[str, Scalar]
AT_THE_END = "the end of the manifest"


class Screening(Record):
    """A screening is what a first, short measurement showed of one plan. It is cached."""

    verdict: Verdict
    """The verdict is `new` for a plan that is right and was timed."""
    detail: str = ""
    change: float | None = None
    anchor: str = ""
    anchor_us: float | None = None
    """The digest and the time of the default, beside which it was timed."""


class Trial(Record):
    configuration: Configuration
    plan: str = ""
    """The plan's digest, which is empty for a configuration that has no plan."""
    screening: Screening | None = None
    """The screening is absent while the trial is being measured."""
    cached: bool = False


class Study(Record):
    kernel: str
    case: dict[str, Scalar]
    pool: Pool
    where: str
    """The condition that picks this pool out of those being tuned."""
    stage: Literal["new", "screening", "final", "confirming", "done", "stopped"] = "new"
    """A study that is `stopped` has ended without an answer."""
    variant: str = ""
    allowed: tuple[int, ...] = ()
    """The configurations that may be tried, by their place among all combinations."""
    default: str = ""
    """The digest of the plan to beat."""
    default_us: float | None = None
    trials: tuple[Trial, ...] = ()
    finalists: tuple[Trial, ...] = ()
    """The trials that reached the final, the best first."""
    override: str = ""
    place: str = AT_THE_END
    """The best finalist as manifest text, and where that goes."""
    confirmation: Result | None = None
    remarks: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        return self.stage in ("done", "stopped")

    @property
    def recommended(self) -> bool:
        return self.confirmation is not None and self.confirmation.verdict == Verdict.FASTER

    def updated(self, **changes: object) -> "Study":
        return self.model_copy(update=changes)

    def ended(self, stage: Literal["done", "stopped"], remark: str) -> "Study":
        return self.updated(stage=stage, remarks=(remark, *self.remarks))

    def times(self) -> list[float | None]:
        """Return each trial's time, if it has one. It comes from the change, so that drift between batches cancels."""
        anchors: dict[str, list[float]] = defaultdict(list)
        screenings = [trial.screening for trial in self.trials]
        for screening in screenings:
            if screening and screening.anchor_us:
                anchors[screening.anchor].append(screening.anchor_us)
        usual = {anchor: median(times) for anchor, times in anchors.items()}
        return [
            usual[screening.anchor] * (1 + screening.change) if screening and screening.change is not None else None
            for screening in screenings
        ]
