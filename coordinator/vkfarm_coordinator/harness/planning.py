"""What planning a run in the farm adds for harnesses."""

from collections.abc import Collection

from vkfarm.git.snapshot import Snapshot
from vkfarm.model.result import Result, Verdict
from vkfarm.sources.harness import names
from vkfarm.sources.harness.load import read_harnesses
from vkfarm.sources.harness.source import Harnessed
from vkfarm.sources.harness.task import HarnessTask
from vkfarm.sources.suite.work import Work
from vkfarm.store import harnesses
from vkfarm.store.database import Connection
from vkfarm_coordinator.mirror import Mirror

NOBODY = "no worker of this pool runs harnesses: one must set VKFARM_ALLOW_HARNESSES=1, and have a working sandbox"


def harnessed(file: str, mirror: Mirror, base: str | None, head: str) -> Harnessed | None:
    """Only what is on the main branch is trusted."""
    if not file:
        return None
    repository, main = mirror.repository, f"refs/heads/{mirror.repo.main_branch}"

    def source(commit: str) -> Snapshot:
        trusted = repository.has(main) and repository.merge_base(main, commit) == commit
        return Snapshot(repository, commit, trusted)

    tables = read_harnesses(file.encode(), f"the harnesses of {mirror.repo.name}")
    return Harnessed(tables, mirror.repo.url, source(base) if base else None, source(head))


def settle(
    connection: Connection, pool: str, work: Work, willing: Collection[str]
) -> tuple[list[Result], list[HarnessTask]]:
    """The results that need no device, and the tasks that become jobs."""
    settled = [result for task in work.untriggered for result in _unchanged(connection, pool, task)]
    if pool in willing:
        return settled, work.tasks
    return settled + [result for task in work.tasks for result in task.refused(NOBODY)], []


def _unchanged(connection: Connection, pool: str, task: HarnessTask) -> list[Result]:
    """Row by row where they are known, so that each keeps its last time and its place in history."""
    known = names.selects(task.only, task.name, harnesses.known_rows(connection, pool, task.head.plan))
    rows = dict.fromkeys([*known, *names.spelt_out(task.only, task.name)])
    return [task.result(row, Verdict.UNCHANGED) for row in rows] or task.whole(Verdict.UNCHANGED)
