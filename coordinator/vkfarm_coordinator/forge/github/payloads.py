"""The bot reads only these fields of GitHub's JSON. None of them is a URL to fetch."""

from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from vkfarm_coordinator.forge.interface import PullRequest

IssueNumber = Annotated[int, Field(gt=0, lt=2**31)]
CommitHash = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]


class Payload(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class AccountPayload(Payload):
    login: str
    type: str = "User"


class RepositoryPayload(Payload):
    full_name: str


class BranchPayload(Payload):
    ref: str
    sha: CommitHash
    repo: RepositoryPayload | None = None


class PullPayload(Payload):
    number: IssueNumber
    state: str
    user: AccountPayload | None = None
    head: BranchPayload
    base: BranchPayload
    updated_at: AwareDatetime
    merged_at: AwareDatetime | None = None

    def in_repository(self, name: str) -> PullRequest:
        """Describe this as a pull request of the repository OWNER/NAME."""
        accounts = set()
        if self.user and self.head.repo:
            accounts.add(self.user.login)
            if self.head.repo.full_name.lower() != name.lower():
                accounts.add(self.head.repo.full_name.partition("/")[0])
        is_open, merged = self.state == "open", self.merged_at is not None
        return PullRequest(self.number, self.head.sha, self.base.ref, is_open, merged, frozenset(accounts))


class CommentPayload(Payload):
    id: int
    body: str | None = None
    user: AccountPayload | None = None
    created_at: AwareDatetime
    html_url: str = ""


class IssuePayload(Payload):
    number: IssueNumber
    pull_request: dict[str, object] | None = None


class CheckPayload(Payload):
    """This is a check run, or a check suite, which has no name."""

    head_sha: CommitHash
    name: str | None = None


class WebhookPayload(Payload):
    action: str = ""
    repository: RepositoryPayload | None = None
    ref: str | None = None
    deleted: bool = False
    pull_request: IssuePayload | None = None
    issue: IssuePayload | None = None
    comment: CommentPayload | None = None
    check_run: CheckPayload | None = None
    check_suite: CheckPayload | None = None
    sender: AccountPayload | None = None
