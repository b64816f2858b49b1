"""What planning a run in the farm adds for harnesses."""

from collections.abc import Collection

from vkfarm.harness import names
from vkfarm.harness.planning import Harnessed
from vkfarm.harness.reading import read_harnesses
from vkfarm.harness.source import Source
from vkfarm.harness.task import Task
from vkfarm.result import Result, Verdict
from vkfarm.store import harnesses
from vkfarm.store.database import Connection
from vkfarm.suite.work import Work
from vkfarm_coordinator.mirror import Mirror

NOBODY = "no worker of this pool runs harnesses: one must set VKFARM_ALLOW_HARNESSES=1, and have a working sandbox"


def harnessed(file: str, mirror: Mirror, base: str | None, head: str) -> Harnessed | None:
    """Only what is on the main branch is trusted."""
    if not file:
        return None
    repository, main = mirror.repository, f"refs/heads/{mirror.repo.main_branch}"

    def source(commit: str) -> Source:
        trusted = repository.has(main) and repository.merge_base(main, commit) == commit
        return Source(repository, commit, trusted)

    tables = read_harnesses(file.encode(), f"the harnesses of {mirror.repo.name}")
    return Harnessed(tables, mirror.repo.url, source(base) if base else None, source(head))


def settle(connection: Connection, pool: str, work: Work, willing: Collection[str]) -> tuple[list[Result], list[Task]]:
    """The results that need no device, and the tasks that become jobs."""
    settled = [result for task in work.untriggered for result in _unchanged(connection, pool, task)]
    if pool in willing:
        return settled, work.tasks
    return settled + [result for task in work.tasks for result in task.refused(NOBODY)], []


def _unchanged(connection: Connection, pool: str, task: Task) -> list[Result]:
    """Row by row where they are known, so that each keeps its last time and its place in history."""
    known = names.selects(task.only, task.name, harnesses.known_rows(connection, pool, task.head.plan))
    rows = dict.fromkeys([*known, *names.spelt_out(task.only, task.name)])
    return [task.result(row, Verdict.UNCHANGED) for row in rows] or task.whole(Verdict.UNCHANGED)
