"""This route accepts a regression that is already on the main branch."""

from fastapi import APIRouter
from pydantic import Field

from vkfarm.model.record import Record
from vkfarm.report.model import Acceptance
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
        commit = repos.find_commit(connection, repo, asked.commit).hash
        acceptances.add(connection, repo, commit, Acceptance(author=asked.author, reason=asked.reason))
    return asked.model_copy(update={"repo": repo, "commit": commit})
