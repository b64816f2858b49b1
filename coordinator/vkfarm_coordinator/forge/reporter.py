"""The reporter notices that a watched run has changed, and puts its new check and comment in the outbox."""

import logging
from dataclasses import replace
from functools import cache

from vkfarm.errors import UnavailableError
from vkfarm.model.record import digest
from vkfarm.report.model import Report
from vkfarm.store import locks, reports
from vkfarm.store.forge import outbox, pulls, watches
from vkfarm.store.forge.watches import Watch
from vkfarm.store.locks import Lock
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.forge.answer import Answer, answer
from vkfarm_coordinator.forge.checks import put_check
from vkfarm_coordinator.forge.interface import Forge, served_repos
from vkfarm_coordinator.forge.merge_queue import with_inherited_acceptance

log = logging.getLogger(__name__)

BATCH = 200


def report_changes(context: CoordinatorContext, forge: Forge) -> bool:
    """Look at the watches that are due, and return whether anything changed."""
    with context.database.transaction() as guard:
        due = (
            watches.due(guard, list(served_repos(guard, forge)), BATCH)
            if locks.try_acquire(guard, Lock.REPORTER)
            else []
        )
        if not due:
            return False
        runs = [watch.run for watch in due]
        outlines = {outline.run or 0: outline for outline in reports.reports(guard, runs, results=False)}
        changed = [watch for watch in due if watch.seen != _fingerprint(outlines[watch.run])]
        reported = [_report(context, forge, watch) for watch in changed]
        busy = [run for run, outline in outlines.items() if not outline.settled]
        watches.reschedule(guard, runs, busy, [run for run, outline in outlines.items() if _awaits_pools(outline)])
    return any(reported)


def _awaits_pools(outline: Report) -> bool:
    missing = any(pool.state == "missing" for pool in outline.pools)
    return outline.state == "waiting" or (outline.state == "done" and missing)


def _fingerprint(outline: Report) -> str:
    """Return a digest of all that is worth an edit, which each single result of a running pool is not."""
    pools = [
        (pool.pool.key, pool.state, pool.required, pool.expected, pool.state != "running" and pool.finished)
        for pool in outline.pools
    ]
    return digest(repr((outline.state, outline.error, outline.notes, pools, outline.acceptance)).encode())


def _report(context: CoordinatorContext, forge: Forge, watch: Watch) -> bool:
    try:
        with context.database.transaction() as connection:
            stored = cache(lambda run: answer(connection, run, context.dashboard_url))

            @cache
            def said(run: int) -> Answer:
                return replace(stored(run), report=with_inherited_acceptance(connection, stored(run).report))

            fingerprint = _fingerprint(stored(watch.run).report)
            locks.acquire(connection, Lock.PULLS, watch.repo)
            put_check(connection, watch, lambda one: said(one.run).check(one.remark, with_summary=forge.shows_summary))
            if watch.number and (pull := pulls.find(connection, watch.repo, watch.number)) and pull.run == watch.run:
                outbox.put(connection, watch.repo, "comment", str(watch.number), said(watch.run).comment(watch.number))
            watches.mark_seen(connection, watch.run, fingerprint)
    except UnavailableError:
        raise
    except Exception:
        log.exception("run=%d could not be reported", watch.run)  # The others must not wait for it.
        return False
    return True
