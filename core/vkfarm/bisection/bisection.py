"""A bisection's course: which benchmarks it follows, and which comparisons it wants next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from vkfarm.bisection.narrowing import Found, Narrowing, Span
from vkfarm.errors import InputError
from vkfarm.git.repository import Commit, Repository
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Pool
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import RangeRequest, Selection
from vkfarm.report.model import Report

MOST_COMMITS = 20_000
MOST_TRAILS = 20
"""On one pool."""


@dataclass(frozen=True)
class Target:
    """A benchmark that is slower, or wrong, at the bad commit on one pool."""

    pool: Pool
    whole: Result

    @cached_property
    def key(self) -> str:
        return f"{self.pool.key} {self.whole.benchmark}"


Identify = Callable[[str, Sequence[Target]], Mapping[str, str]]
"""The digests of the trails' plans at a commit, by their keys; empty where there is no plan."""


def commits_between(repository: Repository, good: Commit, bad: Commit) -> list[Commit]:
    """From good to bad, both included."""
    between = repository.between(good, bad, MOST_COMMITS)
    if (fork := repository.merge_base(good.hash, bad.hash)) != good.hash:
        advice = f": start from their merge base, {fork[:7]}" if fork else ""
        raise InputError(f"{good.hash[:7]} is not an ancestor of {bad.hash[:7]}{advice}")
    if (parents := between[0].parents)[:1] != (good.hash,):  # Its first commit would be blamed for all that it lacks.
        advice = f": start from {parents[0][:7]}, where that branch left" if parents else ""
        raise InputError(f"{good.hash[:7]} is on a branch that was merged, and bisection follows first parents{advice}")
    return [good, *between]


class Bisection:
    """`whole` compares the range's two ends. Every other comparison is given to `add`, in any order."""

    def __init__(self, commits: Sequence[Commit], selection: Selection, whole: Report, identify: Identify) -> None:
        self.commits, self.whole = commits, whole
        self.trails, self.unfollowed = _trails(whole)
        self.comparisons = 1
        """Those in which something was timed or checked."""
        self._selection = selection
        self._places = {each.hash: place for place, each in enumerate(commits)}
        self._digests = cache(lambda place: identify(commits[place].hash, self.trails))
        self._answers = {each.key: {Span(0, len(commits) - 1): each.whole} for each in self.trails}

    def add(self, request: RangeRequest, report: Report) -> None:
        """A benchmark that was asked for and has no result, as in a refused run, cannot run at that commit."""
        span = Span(self._places[request.base], self._places[request.commit])
        results = {(pool.pool.key, result.benchmark): result for pool, result in report.results()}
        self.comparisons += any(each.verdict != Verdict.UNCHANGED for each in results.values())
        for trail in self.trails:
            name = trail.whole.benchmark
            if trail.pool.key in request.selection.devices and name in request.selection.only:
                absent = Result(benchmark=name, verdict=Verdict.FAILED, detail=report.error)
                self._answers[trail.key][span] = results.get((trail.pool.key, name), absent)

    def found(self, trail: Target) -> Found:
        last = len(self.commits) - 1

        def identity(place: int) -> str:
            """Both ends were measured, even if one has no plan of its own, such as a good commit with no manifest."""
            return self._digests(place)[trail.key] or (self.commits[place].hash if place in (0, last) else "")

        return Narrowing(last, trail.whole.verdict, identity, self._answers[trail.key]).found()

    def wanted(self) -> list[RangeRequest]:
        """The next comparisons, which do not depend on each other. There are none at the end."""
        names: dict[tuple[Span, str], list[str]] = defaultdict(list)
        for trail in self.trails:
            for span in self.found(trail):
                if isinstance(span, Span):
                    names[span, trail.pool.key].append(trail.whole.benchmark)
        return [
            RangeRequest(
                base=self.commits[span.base].hash,
                commit=self.commits[span.head].hash,
                selection=self._selection.model_copy(update={"only": tuple(only), "devices": (pool,), "all": False}),
            )
            for (span, pool), only in names.items()
        ]


def _trails(whole: Report) -> tuple[list[Target], int]:
    """Those to follow, and how many are left out. A variant is followed only where no default has regressed."""
    regressed = [
        Target(pool.pool, result)
        for pool, result in whole.results()
        if result.verdict in (Verdict.SLOWER, Verdict.WRONG) and pool.source in ("fleet", "local")
    ]
    trails = [each for each in regressed if each.whole.variant == DEFAULT] or regressed
    pools: dict[str, list[Target]] = defaultdict(list)
    for trail in trails:
        pools[trail.pool.key].append(trail)
    followed = [each for own in pools.values() for each in _worst_of_each_kernel_first(own)[:MOST_TRAILS]]
    return followed, len(trails) - len(followed)


def _worst_of_each_kernel_first(trails: Iterable[Target]) -> list[Target]:
    seen: Counter[str] = Counter()
    ranks = {}
    worst_first = sorted(trails, key=lambda each: (each.whole.verdict != Verdict.WRONG, -(each.whole.change or 0)))
    for trail in worst_first:
        ranks[trail.key] = seen[trail.whole.kernel]
        seen[trail.whole.kernel] += 1
    return sorted(worst_first, key=lambda each: ranks[each.key])
