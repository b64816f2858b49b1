"""These routes set, show and remove a repository's harnesses."""

from fastapi import APIRouter

from vkfarm.model.record import Record
from vkfarm.sources.harness.schema import read_harnesses
from vkfarm.store import harnesses, repos
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.context import ContextDependency
from vkfarm_coordinator.pasted_names import PastedNames

router = APIRouter(prefix="/api/harnesses")


class HarnessUpload(Record):
    file: str


class StoredHarnesses(Record):
    repo: str
    file: str
    unwilling: list[str]
    """The pools of which no worker has opted in."""


@router.put("")
def keep(upload: HarnessUpload, context: ContextDependency, repo: str | None = None) -> StoredHarnesses:
    read_harnesses(upload.file.encode(errors="surrogatepass"), "the harnesses")
    with context.database.transaction() as connection:
        name = repos.find(connection, repo).name
        harnesses.keep(connection, name, upload.file)
        PastedNames(connection, name).rename_stored()
        return _stored(connection, name)


@router.get("")
def show(context: ContextDependency, repo: str | None = None) -> StoredHarnesses:
    with context.database.transaction() as connection:
        return _stored(connection, repos.find(connection, repo).name)


@router.delete("")
def remove(context: ContextDependency, repo: str | None = None) -> StoredHarnesses:
    """Remove the harnesses, and answer with what was stored until now."""
    with context.database.transaction() as connection:
        stored = _stored(connection, repos.find(connection, repo).name)
        harnesses.remove(connection, stored.repo)
        return stored


def _stored(connection: Connection, repo: str) -> StoredHarnesses:
    willing = inventory.pools_taking(connection, "harness")
    unwilling = [pool.label for pool, _ in inventory.active_pools(connection) if pool.key not in willing]
    return StoredHarnesses(repo=repo, file=harnesses.file(connection, repo), unwilling=unwilling)
