"""A study tunes one kernel on one pool: for one case, or for a rule over many. All its state is plain data."""

from collections import defaultdict
from statistics import geometric_mean, median
from typing import Literal, Self

from vkfarm.manifest.schema import KernelOverride
from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.report.searches import RuleLoss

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


class Choice(Record):
    """A choice is a variant with a configuration."""

    variant: str = ""
    configuration: Configuration

    @property
    def settings(self) -> Configuration:
        """Return the configuration, with the variant under a name that no parameter can have."""
        return {"": self.variant, **self.configuration}


class Trial(Choice):
    plan: str = ""
    """The plan's digest, which is empty for a configuration that has no plan."""
    screening: Screening | None = None
    """The screening is absent while the trial is being measured."""
    cached: bool = False


class _State(Record):
    def updated(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class CaseTrials(_State):
    """This is what has been measured on one case."""

    case: dict[str, Scalar]
    default: str = ""
    """The digest of the plan to beat."""
    default_us: float | None = None
    trials: tuple[Trial, ...] = ()
    confirmation: Result | None = None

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


class _Course(_State):
    """Both kinds of study take this course."""

    kernel: str
    pool: Pool
    where: str
    """The condition that picks this pool out of those being tuned."""
    stage: Literal["new", "screening", "final", "confirming", "done", "stopped"] = "new"
    """A study that is `stopped` has ended without an answer."""
    allowed: tuple[int, ...] = ()
    """The configurations that may be tried, by their place among all combinations."""
    override: str = ""
    place: str = AT_THE_END
    """The answer as manifest text, and where that goes."""
    in_list: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        return self.stage in ("done", "stopped")

    def ended(self, stage: Literal["done", "stopped"], remark: str) -> Self:
        return self.updated(stage=stage, remarks=(remark, *self.remarks))


class Study(_Course, CaseTrials):
    """A study looks for the best configuration for one case."""

    variants: tuple[str, ...] = ()
    """The search keeps to these variants, if `--only` named any."""
    variant: str = ""
    """The variant of the first `tune` table, and in the end the winner's."""
    finalists: tuple[Trial, ...] = ()
    """The trials that reached the final, the best first."""

    @property
    def recommended(self) -> bool:
        return self.confirmation is not None and self.confirmation.verdict == Verdict.FASTER


class RuleStudy(_Course):
    """A rule study looks for a few configurations, and a decision among them, that suit all a kernel's cases."""

    variant: str
    """The rule is for this variant, or for `default`, and then it may choose among variants."""
    cases: tuple[CaseTrials, ...]
    """A case that cannot be measured is taken out, with a remark."""
    queue: dict[str, tuple[int, ...]] = {}
    """What is still to be measured at this stage: for a case's name, places in `allowed`."""
    asked: tuple[str, ...] = ()
    """The names of the cases that are being measured."""
    shortlists: tuple[tuple[int, ...], ...] = ()
    """The places in `allowed` from which the rule chooses: for all cases, and then without each fold of them."""
    rule: tuple[KernelOverride, ...] = ()
    loss: RuleLoss | None = None
    threshold: float = 0.0

    @property
    def change(self) -> float | None:
        """Return the geometric mean of the confirmed changes. A case that the rule leaves alone has none."""
        if self.stage != "done" or not self.override:
            return None
        changes = [(case.confirmation and case.confirmation.change) or 0.0 for case in self.cases]
        return geometric_mean(1 + change for change in changes) - 1

    @property
    def recommended(self) -> bool:
        gained = any(case.confirmation and case.confirmation.verdict == Verdict.FASTER for case in self.cases)
        return gained and self.change is not None and self.change < -self.threshold


AnyStudy = Study | RuleStudy
