"""A gap is a reason for which a run cannot vouch for a benchmark. The policy decides what each kind costs."""

from enum import StrEnum

from vkfarm.model.record import Record


class GapKind(StrEnum):
    """The kinds of gap, in the order in which a reader needs them."""

    LOOSENED = "loosened"
    """Head's manifest asks less than base's did."""
    CHECK_EDITED = "check_edited"
    """Head changes a harness's check along with the code that it checks."""
    UNCHECKED = "unchecked"
    """An output had nothing to be checked against."""
    OTHER_PROBLEM = "other_problem"
    """Head works on data of another size than base."""
    OTHER_REFERENCE = "other_reference"
    """Head was checked only against a reference of its own."""
    UNTIMED_WORK = "untimed_work"
    """Head may have moved work to where it is not timed."""
    NO_BASE = "no_base"
    """Base has the benchmark, and could not be built or checked."""
    COVERAGE_LOST = "coverage_lost"
    NOT_RUN = "not_run"
    """Something that the commit does not control was lacking, such as a file or a willing worker."""
    UNDECIDED = "undecided"
    KNOWN_FAULT = "known_fault"
    """The plan is base's, and is at fault."""

    @property
    def spoils_timing(self) -> bool:
        """The two sides' times are not those of the same work, so their ratio is no verdict."""
        return self in (GapKind.OTHER_PROBLEM, GapKind.OTHER_REFERENCE, GapKind.UNTIMED_WORK)


class Gap(Record):
    kind: GapKind
    message: str
    """The message says what is lacking, and then what to do."""


NO_BASE = Gap(
    kind=GapKind.NO_BASE,
    message="Base could not be built or checked, so head was not timed against it. "
    "Compare with a commit at which it worked.",
)
NEVER_COMPARED = Gap(
    kind=GapKind.UNCHECKED,
    message="This has no reference, and the commit that last changed it was not run here. Add a `reference`, "
    "run with `--base` at a commit before that change, or take its output as right by running once with `--all`.",
)
