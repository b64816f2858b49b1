"""Notices from the database's state that a watched run has changed, and puts its new answer in the outbox."""

import logging

from vkfarm.errors import UnavailableError
from vkfarm.model.record import digest
from vkfarm.report.model import Report
from vkfarm.report.policy import Acceptance
from vkfarm.store import reports
from vkfarm_coordinator.forge import outbox, pulls, watches
from vkfarm_coordinator.forge.answer import acceptances, answer
from vkfarm_coordinator.forge.context import BotContext
from vkfarm_coordinator.forge.locks import lock_state, try_lock
from vkfarm_coordinator.forge.watches import Watch

log = logging.getLogger(__name__)

BATCH = 200


def report_changes(hub: BotContext) -> bool:
    """True if anything changed."""
    with hub.database.transaction() as guard:
        due = watches.due(guard, list(hub.served(guard)), BATCH) if try_lock(guard, "reporter") else []
        if not due:
            return False
        runs = [watch.run for watch in due]
        accepted = acceptances(guard, runs)
        outlines = {each.run or 0: each for each in reports.reports(guard, runs, results=False)}
        changed = [watch for watch in due if watch.seen != _state(outlines[watch.run], accepted.get(watch.run))]
        told = [_tell(hub, watch) for watch in changed]
        busy = [run for run, outline in outlines.items() if not outline.settled]
        watches.rest(guard, runs, busy, [run for run, outline in outlines.items() if _is_owed(outline)])
    return any(told)


def _is_owed(outline: Report) -> bool:
    missing = any(each.state == "missing" for each in outline.pools)
    return outline.state == "waiting" or (outline.state == "done" and missing)


def _state(outline: Report, acceptance: Acceptance | None) -> str:
    """Changes with all that is worth an edit, which a running pool's every result is not."""
    pools = [
        (each.pool.key, each.state, each.required, each.expected, each.state != "running" and each.finished)
        for each in outline.pools
    ]
    return digest(repr((outline.state, outline.error, outline.notes, pools, acceptance)).encode())


def _tell(hub: BotContext, watch: Watch) -> bool:
    try:
        with hub.database.transaction() as connection:
            said = answer(connection, watch.run, hub.context.dashboard_url)
            check = said.check(watch.remark, with_summary=hub.settings.kind == "App")
            lock_state(connection, watch.repo)
            outbox.wish(connection, watch.repo, "check", watch.commit, check, watch.run, watch.number is not None)
            if watch.number and (pull := pulls.find(connection, watch.repo, watch.number)) and pull.run == watch.run:
                outbox.wish(connection, watch.repo, "comment", str(watch.number), said.comment(watch.number))
            watches.saw(connection, watch.run, _state(said.report, said.acceptance))
    except UnavailableError:
        raise
    except Exception:
        log.exception("run=%d could not be reported", watch.run)  # The others must not wait for it.
        return False
    return True
