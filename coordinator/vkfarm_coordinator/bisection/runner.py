"""One turn of a bisection: read its steps, which are ordinary comparisons, and post the next ones."""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache

from vkfarm.bisection.bisection import Bisection, commits_between
from vkfarm.bisection.digests import PlanDigests
from vkfarm.bisection.outcome import Findings
from vkfarm.errors import InputError
from vkfarm.git.repository import Commit
from vkfarm.model.run import RangeRequest, Request
from vkfarm.report.model import Report
from vkfarm.report.searches import SearchOutcome
from vkfarm.store import reports, repos, runs, searches
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm.store.runs import DueRun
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
        whole = reports.report(connection, first)
        if whole.state == "refused":
            raise InputError(whole.error)
        if whole.state == "waiting" or (first in still_open and all(each.state != "done" for each in whole.pools)):
            searches.wait_for(connection, search.id, whole.labels() or [ANY_POOL])
            return LATER
        digests = self._digests(search.id, MirrorProject.read(connection, mirror))
        course = Bisection(commits, request.selection, _without_retired(connection, whole), digests.at)
        posted = {step: _range(step_request) for step, step_request in steps.items() if step != first}
        return _go_on(connection, search, course, posted, still_open - {first})


def _go_on(
    connection: Connection, search: DueRun, course: Bisection, posted: dict[int, RangeRequest], still_open: set[int]
) -> timedelta:
    """A pool that has a step open is asleep. The others go on without it."""
    found = reports.reports(connection, list(posted))
    asleep = {each.pool.key: each.label for report in found if report.run in still_open for each in report.pools}
    for report in reversed(found):
        if report.run and report.run not in still_open:
            course.add(posted[report.run], report)
    wanted = course.wanted()
    possible = [each for each in wanted if each.selection.devices[0] not in asleep]
    findings = Findings(course)
    outcome = findings.outcome().waiting(sorted(asleep.values()) if wanted and not possible else ())
    _post(connection, search, course.commits, possible)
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
    known = {each.hash: each for each in commits}
    for each in wanted:
        request = Request(repo=search.repo, commit=each.commit, base=each.base, selection=each.selection)
        step = runs.create(connection, request, search.priority, parent=search.id)
        runs.resolve(connection, step, known[each.commit], known[each.base])


def _without_retired(connection: Connection, whole: Report) -> Report:
    """A retired pool takes no more jobs, so it is reported as missing and its benchmarks are not followed."""
    active = {pool.key for pool, _ in inventory.active_pools(connection)}
    gone = {"state": "missing", "results": ()}
    pools = tuple(each if each.pool.key in active else each.model_copy(update=gone) for each in whole.pools)
    return whole.model_copy(update={"pools": pools})
