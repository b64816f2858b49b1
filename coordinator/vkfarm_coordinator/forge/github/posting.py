"""This makes GitHub show one row of the outbox.

A creation that times out may still have happened. So it is stored as pending before the request, and the next try
looks for it before it makes another. Edits and statuses can simply be repeated.
"""

from datetime import timedelta
from typing import Any

from vkfarm.report.markdown import MARKER
from vkfarm.report.markup import clipped
from vkfarm.report.policy import CheckState
from vkfarm.store.database import Database
from vkfarm.store.forge import outbox
from vkfarm.store.forge.outbox import CheckPost, Post, TextPost
from vkfarm_coordinator.forge.errors import RateLimitError, RejectedError
from vkfarm_coordinator.forge.github.payloads import CommentPayload
from vkfarm_coordinator.forge.github.rest import RestClient

SETTLING_TIME = timedelta(seconds=12)
"""This is longer than GitHub works on a request, so that whatever a lost one made is there to be found."""
OUTDATED = f"{MARKER} outdated -->\nThis report is out of date. The current one is in a later comment."

_STATES = {
    CheckState.REFUSED: ("error", "failure"),
    CheckState.REGRESSED: ("failure", "failure"),
    CheckState.CANCELLED: ("error", "cancelled"),
    CheckState.PENDING: ("pending", ""),
    CheckState.INCOMPLETE: ("error", "action_required"),  # `neutral` would satisfy a required check
    CheckState.PARTIAL: ("success", "neutral"),
    CheckState.PASSED: ("success", "success"),
}
"""Each maps to a commit status's state and a check run's conclusion."""


def check_name(repo: str) -> str:
    return f"vkfarm/{repo}"


class Poster:
    def __init__(self, database: Database, rest: RestClient, post: Post) -> None:
        self._database, self._rest, self._post = database, rest, post
        self._remote = post.remote
        self._name = check_name(post.repo)

    def deliver(self) -> None:
        if self._post.kind != "check":
            self._comment(TextPost(**self._post.desired))
        elif self._rest.credentials.settings.kind == "App":
            self._check_run(CheckPost(**self._post.desired))
        else:
            self._status(CheckPost(**self._post.desired))

    def _remember(self, **known: Any) -> None:
        self._remote = self._remote.model_copy(update=known)
        with self._database.transaction() as connection:
            outbox.save_remote(
                connection, self._post, self._remote, SETTLING_TIME if self._remote.pending_create else timedelta()
            )

    def _create(self, path: str, body: dict[str, Any], marker: str, bad: bool = False) -> int:
        self._remember(pending_create=marker, pending_bad=bad)
        try:
            return int(self._rest.call("POST", path, body)["id"])
        except (RejectedError, RateLimitError):
            self._remember(pending_create="")
            raise

    def _edit(self, path: str, body: dict[str, Any]) -> bool:
        """Edit a comment or check run, or return False if somebody has deleted it."""
        try:
            self._rest.call("PATCH", path, body)
        except RejectedError as error:
            if not error.is_gone:
                raise
            return False
        return True

    def _status(self, check: CheckPost) -> None:
        description = clipped("".join(letter if ord(letter) < 0x10000 else "?" for letter in check.title), 140)
        status = {"context": self._name, "state": _STATES[check.state][0], "description": description}
        self._rest.call(
            "POST", f"/statuses/{self._post.subject}", status | ({"target_url": check.url} if check.url else {})
        )

    def _check_run(self, check: CheckPost) -> None:
        commit, conclusion = self._post.subject, _STATES[check.state][1]
        if self._remote.pending_create:
            path = f"/commits/{commit}/check-runs"
            for made in self._rest.items(path, under="check_runs", check_name=self._name, filter="all"):
                if made.get("external_id") == self._remote.pending_create and made["id"] > self._remote.id:
                    self._remember(id=made["id"], completed=made["status"] == "completed")
            self._remember(pending_create="")
        body: dict[str, Any] = {"output": {"title": clipped(check.title, 200), "summary": check.summary or check.title}}
        body |= {"status": "completed", "conclusion": conclusion} if conclusion else {"status": "in_progress"}
        body |= {"details_url": check.url} if check.url else {}
        editable = self._remote.id and (conclusion or not self._remote.completed)
        if editable and conclusion:
            self._remember(completed=True)  # Before the request, whose answer may be lost.
        if not (editable and self._edit(f"/check-runs/{self._remote.id}", body)):
            marker = f"vkfarm {self._post.revision}"
            body |= {"name": self._name, "head_sha": commit, "external_id": marker}
            self._remember(id=self._create("/check-runs", body, marker), completed=bool(conclusion), pending_create="")

    def _comment(self, text: TextPost) -> None:
        path, body = f"/issues/{text.number}/comments", {"body": text.body}
        if self._remote.pending_create:
            self._find_pending_comment(path)
        turned_bad = text.bad and not self._remote.bad
        if self._remote.id and not turned_bad and self._edit(f"/issues/comments/{self._remote.id}", body):
            self._remember(bad=self._remote.bad if text.bad is None else text.bad)
        elif text.may_post:
            self._adopt(self._create(path, body, text.body.partition("\n")[0], bool(text.bad)))
        for earlier in self._remote.outdated:
            self._edit(f"/issues/comments/{earlier}", {"body": OUTDATED})
            self._remember(outdated=self._remote.outdated[1:])

    def _adopt(self, comment: int) -> None:
        outdated = (*self._remote.outdated, *filter(None, [self._remote.id]))
        self._remember(id=comment, bad=self._remote.pending_bad, pending_create="", outdated=outdated)

    def _find_pending_comment(self, path: str) -> None:
        """Adopt the comment that a lost request made. Anybody can write its marker, so the author must match too."""
        marked = [
            comment
            for comment in map(CommentPayload.model_validate, self._rest.items(path))
            if comment.id > self._remote.id and (comment.body or "").startswith(self._remote.pending_create)
        ]
        account = self._rest.account() if marked else ""
        for comment in marked:
            if comment.user and (comment.user.login == account if account else comment.user.type == "Bot"):
                return self._adopt(comment.id)
        return self._remember(pending_create="")
