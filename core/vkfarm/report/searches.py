"""What a search (a tuning or a bisection) has found. The fields are the keys that its JSON report gains."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.device import DeviceSummary
from vkfarm.model.plan import Scalar
from vkfarm.model.record import Record
from vkfarm.model.result import Verdict
from vkfarm.model.run import ExitStatus

StepFinding = Literal["culprit", "several", "gradual", "undecided"]


class SearchOutcome(Record):
    """The part that every search has. A run that is no search, or has found nothing yet, has this alone."""

    waiting_for: tuple[str, ...] | None = Field(default=None, exclude_if=lambda pools: pools is None)
    """The pools without which the search cannot go on."""

    def waiting(self, pools: Iterable[str]) -> Self:
        """Return a copy that waits for these pools."""
        return self.model_copy(update={"waiting_for": tuple(pools)})


class DroppedTrials(Record):
    """The configurations of one study that were dropped with one verdict."""

    verdict: Verdict
    count: int
    example: dict[str, Scalar]
    detail: str


class TuningSummary(Record):
    """The progress and result of one study of one kernel on one pool."""

    kernel: str
    pool: str
    device: DeviceSummary
    state: Literal["running", "done", "stopped"]
    variant: str | None
    configurations: int
    tried: int
    cached: int
    dropped: tuple[DroppedTrials, ...]
    change: float | None
    recommended: bool
    override: str | None
    place: str | None
    """Where in the manifest the override goes, in words."""
    in_list: bool = False
    """Whether the override is an entry for an inline list, and not a table."""
    detail: str


class StudySummary(TuningSummary):
    """A study of one case."""

    case: str
    parameters: dict[str, Scalar] | None
    verdict: Verdict | None
    interval: tuple[float, float] | None
    default_us: float | None
    best_us: float | None
    engine: str | None


class RuleLoss(Record):
    """How much longer a rule's choice takes than each case's best known configuration, as a fraction."""

    fitted: float
    """The geometric mean over the cases that the rule was fitted to."""
    held_out: float
    """The geometric mean when each case is judged by a rule that was fitted without it."""
    worst: float
    worst_case: str
    """The greatest of those losses, and its case."""


class RuleSummary(TuningSummary):
    """A study of a rule for many cases. Its `change` is their geometric mean."""

    cases: int
    entries: int
    loss: RuleLoss | None
    slower: dict[str, float]
    """The change of each case on which the rule was confirmed to be slower than the default."""


class TuningOutcome(SearchOutcome):
    status: ExitStatus
    tunings: tuple[StudySummary, ...]
    rules: tuple[RuleSummary, ...] = ()
    overrides: str
    """The text to paste into the manifest."""


class BisectionStep(Record):
    """The commits to which one benchmark's regression on one pool was narrowed."""

    benchmark: BenchmarkName
    pool: str
    device: DeviceSummary
    finding: StepFinding
    base: str
    head: str
    commits: tuple[str, ...]
    detail: str = ""
    has_remainder: bool = False
    """The whole range is slower than this benchmark's steps on this pool explain."""
    verdict: Verdict | None = None
    """This and the figures below compare `base` with `head`, where the two were compared."""
    change: float | None = None
    interval: tuple[float, float] | None = None
    base_us: float | None = None
    head_us: float | None = None


class BisectionOutcome(SearchOutcome):
    status: ExitStatus
    """The exit status of the comparison of the range's two ends."""
    culprits: tuple[str, ...]
    suspects: tuple[str, ...]
    """The commits that hold a regression but cannot be told apart."""
    steps: tuple[BisectionStep, ...]
    subjects: dict[str, str]
    """The subject of each commit that the report names, by its hash."""
    commits: int
    comparisons: int


AnySearchOutcome = TuningOutcome | BisectionOutcome | SearchOutcome
