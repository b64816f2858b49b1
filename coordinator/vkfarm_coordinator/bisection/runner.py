"""In each turn, a bisection reads its steps, which are ordinary comparisons, and posts the next ones."""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache

from vkfarm.bisection.bisection import Bisection, commits_between
from vkfarm.bisection.digests import PlanDigests
from vkfarm.bisection.outcome import BisectionFindings
from vkfarm.errors import InputError
from vkfarm.git.repository import Commit
from vkfarm.model.run import RangeRequest, Request
from vkfarm.report.model import Report
from vkfarm.report.searches import SearchOutcome
from vkfarm.store import reports, repos, runs
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm.store.runs import DueRun
from vkfarm.store.search import searches
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.mirror import Mirror
from vkfarm_coordinator.scheduler.inputs import MirrorProject
from vkfarm_coordinator.scheduler.turns import ANY_POOL, AT_ONCE, LATER, SOON


class BisectionRunner:
    def __init__(self, context: CoordinatorContext) -> None:
        self._context = context
        # Only a cache: without it, the same commits are planned again.
        self._digests = lru_cache(maxsize=16)(lambda _search, project: PlanDigests(project))

    def advance(self, connection: Connection, search: DueRun) -> timedelta:
        if searches.has_busy_step(connection, search.id):
            searches.wait_for(connection, search.id, [])
            return SOON
        request = RangeRequest.model_validate(search.request)
        mirror = self._context.mirrors.open(repos.find(connection, search.repo))
        commits = _commits(mirror, search.base or request.base, search.head or request.commit, search.head is None)
        if search.head is None:
            runs.resolve(connection, search.id, commits[-1], commits[0])
            if search.parent is None:  # The run that starts one by itself has already compared the two ends.
                ends = {"base": commits[0].hash, "commit": commits[-1].hash}
                _post(connection, search, commits, [request.model_copy(update=ends)])
                searches.tell(connection, search.id, "comparing the two ends", SearchOutcome(), (), finished=False)
            return AT_ONCE
        steps = searches.steps(connection, search.id)
        first = search.parent or min(steps)
        still_open = searches.open_steps(connection, search.id)
        overall = reports.report(connection, first)
        if overall.state == "refused":
            raise InputError(overall.error)
        if overall.state == "waiting" or (first in still_open and all(pool.state != "done" for pool in overall.pools)):
            searches.wait_for(connection, search.id, overall.labels() or [ANY_POOL])
            return LATER
        digests = self._digests(search.id, MirrorProject.read(connection, mirror))
        bisection = Bisection(commits, request.selection, _without_retired(connection, overall), digests.at)
        posted = {step: _range(step_request) for step, step_request in steps.items() if step != first}
        return _post_next(connection, search, bisection, posted, still_open - {first})


def _post_next(
    connection: Connection, search: DueRun, bisection: Bisection, posted: dict[int, RangeRequest], still_open: set[int]
) -> timedelta:
    """Post the next comparisons. A pool that still has a step open is offline, and the others go on without it."""
    found = reports.reports(connection, list(posted))
    offline = {pool.pool.key: pool.label for report in found if report.run in still_open for pool in report.pools}
    for report in reversed(found):
        if report.run and report.run not in still_open:
            bisection.add(posted[report.run], report)
    wanted = bisection.wanted()
    possible = [comparison for comparison in wanted if comparison.selection.devices[0] not in offline]
    findings = BisectionFindings(bisection)
    outcome = findings.outcome().waiting(sorted(offline.values()) if wanted and not possible else ())
    _post(connection, search, bisection.commits, possible)
    searches.tell(connection, search.id, findings.summary(), outcome, findings.notes(), finished=not wanted)
    if not wanted:
        searches.cancel_steps(connection, search.id)
    return SOON if possible else LATER


def _commits(mirror: Mirror, good: str, bad: str, unresolved: bool) -> list[Commit]:
    if unresolved or not mirror.repository.has(bad):
        mirror.fetch()
    return commits_between(mirror.repository, mirror.commit(good), mirror.commit(bad))


def _range(request: dict[str, object]) -> RangeRequest:
    return RangeRequest.model_validate({name: request[name] for name in ("base", "commit", "selection")})


def _post(connection: Connection, search: DueRun, commits: Sequence[Commit], wanted: Sequence[RangeRequest]) -> None:
    searches.hold(connection, search.id)
    known = {commit.hash: commit for commit in commits}
    for comparison in wanted:
        request = Request(
            repo=search.repo, commit=comparison.commit, base=comparison.base, selection=comparison.selection
        )
        step = runs.create(connection, request, search.priority, parent=search.id)
        runs.resolve(connection, step, known[comparison.commit], known[comparison.base])


def _without_retired(connection: Connection, overall: Report) -> Report:
    """Return the report with retired pools as missing, since they take no more jobs and cannot be followed."""
    active = {pool.key for pool, _ in inventory.active_pools(connection)}
    gone = {"state": "missing", "results": ()}
    pools = tuple(pool if pool.pool.key in active else pool.model_copy(update=gone) for pool in overall.pools)
    return overall.model_copy(update={"pools": pools})
