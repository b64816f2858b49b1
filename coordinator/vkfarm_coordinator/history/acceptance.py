"""These routes give, list and withdraw acceptances."""

from fastapi import APIRouter
from pydantic import Field

from vkfarm.model.record import Record
from vkfarm.report.model import Acceptance
from vkfarm.store import repos
from vkfarm.store.history import acceptances
from vkfarm.store.history.acceptances import AcceptanceRecord, RegressionKey
from vkfarm_coordinator.context import ContextDependency

router = APIRouter(prefix="/api")


class SignedRequest(Record):
    repo: str | None = None
    commit: str = Field(pattern=r"^[0-9a-f]{7,64}$")
    author: str = Field(pattern=r"\S", max_length=200)
    reason: str = Field(pattern=r"\S", max_length=2000)


class AcceptanceRequest(SignedRequest):
    regressions: tuple[RegressionKey, ...] | None = Field(default=None, min_length=1)
    """Only these are accepted. Without them, everything that the commit's runs find is."""


@router.post("/acceptances", status_code=201)
def accept(asked: AcceptanceRequest, context: ContextDependency) -> SignedRequest:
    acceptance = Acceptance(author=asked.author, reason=asked.reason)
    with context.database.transaction() as connection:
        repo = repos.find(connection, asked.repo).name
        commit = repos.find_commit(connection, repo, asked.commit).hash
        if asked.regressions is None:
            acceptances.add(connection, repo, commit, acceptance)
        acceptances.add_regressions(connection, repo, commit, acceptance, asked.regressions)
    return SignedRequest(repo=repo, commit=commit, author=asked.author, reason=asked.reason)


@router.post("/withdrawals", status_code=201)
def withdraw(asked: SignedRequest, context: ContextDependency) -> SignedRequest:
    with context.database.transaction() as connection:
        repo = repos.find(connection, asked.repo).name
        commit = repos.find_commit(connection, repo, asked.commit).hash
        acceptances.withdraw(connection, repo, commit, asked.author, asked.reason)
    return asked.model_copy(update={"repo": repo, "commit": commit})


@router.get("/acceptances")
def list_acceptances(context: ContextDependency, repo: str | None = None) -> dict[str, list[AcceptanceRecord]]:
    with context.database.transaction() as connection:
        return {"acceptances": acceptances.records(connection, repos.find(connection, repo).name, None)}
