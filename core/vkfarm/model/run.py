"""What a run asks for."""

from enum import IntEnum
from typing import Literal

from pydantic import Field

from vkfarm.model.job import EngineName
from vkfarm.model.record import Record

RunKind = Literal["compare", "bench", "tune", "bisect"]
ExternalOrigin = Literal["recorded", "imported"]
"""The origins of results that were not measured for the run that holds them."""
Origin = Literal["fleet", "local", ExternalOrigin]


class Selection(Record):
    """The options that `run`, `compare` and `bench` share."""

    only: tuple[str, ...] = ()
    """A benchmark must match one of these globs: by its whole name, its kernel, or its kernel/variant."""
    devices: tuple[str, ...] = ()
    all: bool = False
    """Whether to measure equal plans too."""
    engine: EngineName | None = None
    cache: Literal["warm", "cold"] | None = None
    """This takes the place of the manifest's cache mode."""


class Request(Record):
    """A run as it was posted to the fleet."""

    repo: str | None = None
    """The repository may be left out when the farm has only one."""
    commit: str
    base: str | None = None
    target: str | None = None
    """The branch that `commit` is meant for, where that is not the main branch. Base is their merge base."""
    patch: str | None = None
    """An uncommitted edit: `commit` is then the base, and head is `commit` with the patch applied."""
    kind: Literal["compare", "bench"] = "compare"
    selection: Selection = Selection()


class ManifestFallback(Record):
    """Where a run borrows its manifest from, when its branch began before there was one."""

    branch: str
    commit: str


BUDGET, RULE_BUDGET = 300, 60
LARGEST_BUDGET = 2000


class TuneRequest(Record):
    repo: str | None = None
    commit: str
    selection: Selection = Selection()
    rule: bool = False
    """Whether to learn one rule for each kernel and pool, in place of an override for each case."""
    budget: int = Field(
        default_factory=lambda fields: RULE_BUDGET if fields.get("rule") else BUDGET, ge=1, le=LARGEST_BUDGET
    )
    """The number of configurations for each case and pool, counting those that are cached or dropped."""
    fresh: bool = False
    """Whether to measure cached trials again."""


class RangeRequest(Record):
    """The first-parent commits after `base`, up to `commit`: to bisect, or to run one by one."""

    repo: str | None = None
    base: str
    commit: str
    selection: Selection = Selection()


class ExitStatus(IntEnum):
    """The command line's exit status. `vkfarm.report.policy` decides which one a run has."""

    PASSED = 0
    REGRESSED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class Priority(IntEnum):
    """The priorities of jobs, which are Celery's priority steps on Redis. The lowest goes first."""

    INTERACTIVE = 0
    MAIN_BRANCH = 3
    BACKGROUND = 6
