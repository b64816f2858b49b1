"""The few fields that the bot reads of GitHub's JSON. None of them is a URL to fetch."""

from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

Number = Annotated[int, Field(gt=0, lt=2**31)]


class Payload(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Account(Payload):
    login: str
    type: str = "User"


class RepositoryPayload(Payload):
    full_name: str


class Branch(Payload):
    ref: str
    sha: Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
    repo: RepositoryPayload | None = None


class Pull(Payload):
    number: Number
    state: str
    user: Account | None = None
    head: Branch
    base: Branch
    updated_at: AwareDatetime
    merged_at: AwareDatetime | None = None


class Comment(Payload):
    id: int
    body: str | None = None
    user: Account | None = None
    created_at: AwareDatetime
    html_url: str = ""


class Issue(Payload):
    number: Number
    pull_request: dict[str, object] | None = None


class WebhookPayload(Payload):
    """A webhook's body."""

    action: str = ""
    repository: RepositoryPayload | None = None
    ref: str | None = None
    deleted: bool = False
    pull_request: Issue | None = None
    issue: Issue | None = None
    comment: Comment | None = None
