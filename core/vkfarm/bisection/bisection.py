"""A bisection chooses which benchmarks to follow, and which comparisons to make next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from vkfarm.bisection.narrowing import Narrowing, Span
from vkfarm.errors import InputError
from vkfarm.git.repository import Commit, Repository
from vkfarm.model.device import Pool
from vkfarm.model.gap import GapKind
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import RangeRequest, Selection
from vkfarm.report.model import Report

MOST_COMMITS = 20_000
MOST_TARGETS = 20
"""A bisection follows at most this many benchmarks on one pool."""


@dataclass(frozen=True)
class Target:
    """A benchmark that is slower, or wrong, at the bad commit on one pool."""

    pool: Pool
    result: Result
    """Its result over the whole range."""

    @cached_property
    def key(self) -> str:
        return f"{self.pool.key} {self.result.benchmark}"


DigestsAt = Callable[[str, Sequence[Target]], Mapping[str, str]]
"""This returns the digests of the targets' plans at a commit, by their keys; empty where there is no plan."""


def commits_between(repository: Repository, good: Commit, bad: Commit) -> list[Commit]:
    """Return the commits from good to bad, both included."""
    between = repository.between(good, bad, MOST_COMMITS)
    if (fork := repository.merge_base(good.hash, bad.hash)) != good.hash:
        advice = f": start from their merge base, {fork[:7]}" if fork else ""
        raise InputError(f"{good.hash[:7]} is not an ancestor of {bad.hash[:7]}{advice}")
    if (parents := between[0].parents)[:1] != (good.hash,):  # Its first commit would be blamed for all that it lacks.
        advice = f": start from {parents[0][:7]}, where that branch left" if parents else ""
        raise InputError(f"{good.hash[:7]} is on a branch that was merged, and bisection follows first parents{advice}")
    return [good, *between]


class Bisection:
    """The state of a bisection. `overall` compares the range's ends, and `add` takes the others in any order."""

    def __init__(self, commits: Sequence[Commit], selection: Selection, overall: Report, digests_at: DigestsAt) -> None:
        self.commits, self.overall = commits, overall
        self.targets, self.unfollowed = _targets(overall)
        self.comparisons = 1
        """The number of comparisons in which something was timed or checked."""
        self._selection = selection
        self._places = {commit.hash: place for place, commit in enumerate(commits)}
        self._digests = cache(lambda place: digests_at(commits[place].hash, self.targets))
        self._answers = {target.key: {Span(0, len(commits) - 1): target.result} for target in self.targets}

    def add(self, request: RangeRequest, report: Report) -> None:
        """Take in a comparison. A benchmark without a result, as in a refused run, cannot run at that commit."""
        span = Span(self._places[request.base], self._places[request.commit])
        results = {(pool.pool.key, result.benchmark): result for pool, result in report.results()}
        self.comparisons += any(result.verdict != Verdict.UNCHANGED for result in results.values())
        for target in self.targets:
            name = target.result.benchmark
            if target.pool.key in request.selection.devices and name in request.selection.only:
                absent = Result(benchmark=name, verdict=Verdict.FAILED, detail=report.error)
                self._answers[target.key][span] = results.get((target.pool.key, name), absent)

    def narrowing(self, target: Target) -> Narrowing:
        last = len(self.commits) - 1

        def digest_at(place: int) -> str:
            """Return the plan's digest. Both ends were measured, so each counts even if it has no plan of its own."""
            return self._digests(place)[target.key] or (self.commits[place].hash if place in (0, last) else "")

        return Narrowing(last, target.result.verdict, digest_at, self._answers[target.key])

    def wanted(self) -> list[RangeRequest]:
        """Return the next comparisons, which do not depend on each other. There are none at the end."""
        names: dict[tuple[Span, str], list[str]] = defaultdict(list)
        for target in self.targets:
            for span in self.narrowing(target).found:
                if isinstance(span, Span):
                    names[span, target.pool.key].append(target.result.benchmark)
        return [
            RangeRequest(
                base=self.commits[span.base].hash,
                commit=self.commits[span.head].hash,
                selection=self._selection.model_copy(update={"only": tuple(only), "devices": (pool,), "all": False}),
            )
            for (span, pool), only in names.items()
        ]


def _targets(overall: Report) -> tuple[list[Target], int]:
    """Return the targets, and how many are left out. A variant is followed only where no default has regressed."""
    regressed = [
        Target(pool.pool, result)
        for pool, result in overall.results()
        if result.verdict.is_bisectable
        and pool.source in ("fleet", "local")
        and not any(gap.kind is GapKind.NO_BASE for gap in result.gaps)  # The fault may be older than the range.
    ]
    targets = [target for target in regressed if target.result.benchmark.is_default] or regressed
    pools: dict[str, list[Target]] = defaultdict(list)
    for target in targets:
        pools[target.pool.key].append(target)
    followed = [target for own in pools.values() for target in _worst_of_each_kernel_first(own)[:MOST_TARGETS]]
    return followed, len(targets) - len(followed)


def _worst_of_each_kernel_first(targets: Iterable[Target]) -> list[Target]:
    seen: Counter[str] = Counter()
    ranks = {}
    worst_first = sorted(
        targets, key=lambda target: (target.result.verdict != Verdict.WRONG, -(target.result.change or 0))
    )
    for target in worst_first:
        ranks[target.key] = seen[target.result.kernel]
        seen[target.result.kernel] += 1
    return sorted(worst_first, key=lambda target: ranks[target.key])
