"""The route by which a regression that is already on the main branch is accepted."""

from fastapi import APIRouter
from pydantic import Field

from vkfarm.errors import InputError, NotFoundError
from vkfarm.model.record import Record
from vkfarm.report import policy
from vkfarm.store import repos
from vkfarm.store.history import acceptances
from vkfarm_coordinator.context import ContextDependency

router = APIRouter(prefix="/api")


class AcceptanceRequest(Record):
    repo: str | None = None
    commit: str = Field(pattern=r"^[0-9a-f]{7,64}$")
    author: str = Field(pattern=r"\S", max_length=200)
    reason: str = Field(pattern=r"\S", max_length=2000)


@router.post("/acceptances", status_code=201)
def accept(asked: AcceptanceRequest, context: ContextDependency) -> AcceptanceRequest:
    with context.database.transaction() as connection:
        repo = repos.find(connection, asked.repo).name
        found = connection.execute(
            "SELECT DISTINCT head FROM runs WHERE repo = %s AND starts_with(head, %s)", [repo, asked.commit]
        ).fetchall()
        if not found:
            raise NotFoundError(f"commit {asked.commit} has no run in {repo}")
        if len(found) > 1:
            raise InputError(f"{asked.commit!r} is short for several commits: give more of the hash")
        acceptances.add(connection, repo, found[0]["head"], policy.Acceptance(author=asked.author, reason=asked.reason))
    return asked.model_copy(update={"repo": repo, "commit": found[0]["head"]})
