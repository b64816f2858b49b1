"""The routes that set, show and remove a repository's harnesses."""

from fastapi import APIRouter

from vkfarm.model.record import Record
from vkfarm.sources.harness.schema import read_harnesses
from vkfarm.store import harnesses, repos
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.context import ContextDependency

router = APIRouter(prefix="/api/harnesses")


class Upload(Record):
    file: str


class Kept(Record):
    repo: str
    file: str
    unwilling: list[str]
    """The pools of which no worker has opted in."""


@router.put("")
def keep(upload: Upload, context: ContextDependency, repo: str | None = None) -> Kept:
    read_harnesses(upload.file.encode(errors="surrogatepass"), "the harnesses")
    with context.database.transaction() as connection:
        name = repos.find(connection, repo).name
        harnesses.keep(connection, name, upload.file)
        return _kept(connection, name)


@router.get("")
def show(context: ContextDependency, repo: str | None = None) -> Kept:
    with context.database.transaction() as connection:
        return _kept(connection, repos.find(connection, repo).name)


@router.delete("")
def remove(context: ContextDependency, repo: str | None = None) -> Kept:
    """Answers with what was kept until now."""
    with context.database.transaction() as connection:
        kept = _kept(connection, repos.find(connection, repo).name)
        harnesses.remove(connection, kept.repo)
        return kept


def _kept(connection: Connection, repo: str) -> Kept:
    willing = inventory.pools_taking(connection, "harness")
    unwilling = [pool.label for pool, _ in inventory.active_pools(connection) if pool.key not in willing]
    return Kept(repo=repo, file=harnesses.file(connection, repo), unwilling=unwilling)
