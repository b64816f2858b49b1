"""A farm run's inputs, from the repository's mirror and the database."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

from vkfarm.git.tree import GitTree
from vkfarm.manifest.load import ExternalFile
from vkfarm.model.device import Pool
from vkfarm.model.run import Request
from vkfarm.planning.inputs import Project, RunInputs, stored_manifest
from vkfarm.sources.base import FleetView
from vkfarm.store import harnesses, results, runs
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.mirror import Mirror
from vkfarm_coordinator.repositories import packs
from vkfarm_coordinator.scheduler.submodules import find_submodule


@dataclass(frozen=True, kw_only=True)
class MirrorProject(Project):
    """A project that the farm keeps a mirror of."""

    mirror: Mirror

    @classmethod
    def read(cls, connection: Connection, mirror: Mirror) -> Self:
        repo = mirror.repo
        text = harnesses.file(connection, repo.name)
        harness_file = ExternalFile(f"the harnesses of {repo.name}", text.encode()) if text else None
        return cls(mirror.repository.path, repo.suite, stored_manifest(repo.manifest), harness_file, mirror=mirror)

    @property
    def origin(self) -> str:
        return self.mirror.repo.url

    def tree(self, commit: str) -> GitTree:
        return GitTree(self.root, commit, partial(find_submodule, self.mirror, commit))

    def trusts(self, commit: str, *, is_head: bool) -> bool:
        """Trust only what is on the main branch."""
        return self.mirror.is_on_main_branch(commit)


class StoredFleet(FleetView):
    """This answers a source's questions about the pools from the database."""

    def __init__(self, connection: Connection, checking: Collection[str] = ()) -> None:
        """`checking` holds the keys of the pools that are to measure the unchanged plans which they have never run."""
        self._connection, self._checking = connection, checking
        self._pools_taking = cache(lambda job_kind: inventory.pools_taking(connection, job_kind))

    def takes(self, pool: Pool, job_kind: str) -> bool:
        return pool.key in self._pools_taking(job_kind)

    def owes_check(self, pool: Pool, plan: str) -> bool:
        return pool.key in self._checking and not results.has_run(self._connection, pool.key, plan)

    def known_rows(self, pool: Pool, plan: str) -> list[str]:
        return harnesses.known_rows(self._connection, pool.key, plan)


@contextmanager
def run_inputs(
    connection: Connection, mirror: Mirror, run: int, request: Request, base: str | None, head: str
) -> Iterator[RunInputs]:
    """Open the inputs of a run whose commits are settled.

    A manifest that the run borrows is recorded, so that a bundle or a later plan gets it however the branch has moved.
    """
    fallback = runs.manifest_fallback(connection, run)
    commits = (base, head, fallback.commit if fallback else None)
    for missing in packs.recover(connection, mirror, filter(None, commits)):
        if request.patch and missing == head:
            mirror.sides(request)
        else:
            mirror.commit(missing)
    project = MirrorProject.read(connection, mirror)
    if fallback is None and base and not (request.base or request.patch):
        branches = [branch for branch in (request.target, mirror.repo.main_branch) if branch]
        if fallback := project.find_fallback(base, head, branches):
            runs.set_manifest_fallback(connection, run, fallback)
    with project.inputs(base, head, fallback) as inputs:
        yield inputs
