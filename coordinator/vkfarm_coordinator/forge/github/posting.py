"""Makes GitHub show one row of the outbox.

A creation that times out may still have happened. So the doubt is stored before the request, and the next try looks
for the thing before it makes another. Edits and statuses can simply be repeated.
"""

from datetime import timedelta
from typing import Any

from vkfarm.report.markdown import MARKER
from vkfarm.report.markup import clipped
from vkfarm.report.policy import CheckState
from vkfarm.store.database import Database
from vkfarm_coordinator.forge import outbox
from vkfarm_coordinator.forge.github.errors import GitHubError, RateLimitError
from vkfarm_coordinator.forge.github.payloads import Comment
from vkfarm_coordinator.forge.github.rest import Rest
from vkfarm_coordinator.forge.outbox import CheckPost, Post, TextPost

SETTLING = timedelta(seconds=12)
"""Longer than GitHub works on a request, so that whatever a lost one made is there to be found."""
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
"""A commit status's state, and a check run's conclusion."""


class Posting:
    def __init__(self, database: Database, rest: Rest, post: Post) -> None:
        self._database, self._rest, self._post = database, rest, post
        self._remote = post.remote
        self._name = f"vkfarm/{post.repo}"

    def deliver(self) -> None:
        if self._post.kind != "check":
            self._comment(TextPost(**self._post.wish))
        elif self._rest.credentials.settings.kind == "App":
            self._check_run(CheckPost(**self._post.wish))
        else:
            self._status(CheckPost(**self._post.wish))

    def _remember(self, **known: Any) -> None:
        self._remote = self._remote.model_copy(update=known)
        with self._database.transaction() as connection:
            outbox.remember(connection, self._post, self._remote, SETTLING if self._remote.doubt else timedelta())

    def _create(self, path: str, body: dict[str, Any], marker: str, bad: bool = False) -> int:
        self._remember(doubt=marker, doubt_bad=bad)
        try:
            return int(self._rest.call("POST", path, body)["id"])
        except (GitHubError, RateLimitError):
            self._remember(doubt="")
            raise

    def _edit(self, path: str, body: dict[str, Any]) -> bool:
        """False if somebody has deleted it."""
        try:
            self._rest.call("PATCH", path, body)
        except GitHubError as error:
            if error.status not in (404, 410):
                raise
            return False
        return True

    def _status(self, check: CheckPost) -> None:
        description = clipped("".join(each if ord(each) < 0x10000 else "?" for each in check.title), 140)
        status = {"context": self._name, "state": _STATES[check.standing][0], "description": description}
        self._rest.call(
            "POST", f"/statuses/{self._post.subject}", status | ({"target_url": check.url} if check.url else {})
        )

    def _check_run(self, check: CheckPost) -> None:
        commit, conclusion = self._post.subject, _STATES[check.standing][1]
        if self._remote.doubt:
            path = f"/commits/{commit}/check-runs"
            for made in self._rest.items(path, under="check_runs", check_name=self._name, filter="all"):
                if made.get("external_id") == self._remote.doubt and made["id"] > self._remote.id:
                    self._remember(id=made["id"], completed=made["status"] == "completed")
            self._remember(doubt="")
        body: dict[str, Any] = {"output": {"title": clipped(check.title, 200), "summary": check.summary or check.title}}
        body |= {"status": "completed", "conclusion": conclusion} if conclusion else {"status": "in_progress"}
        body |= {"details_url": check.url} if check.url else {}
        editable = self._remote.id and (conclusion or not self._remote.completed)
        if editable and conclusion:
            self._remember(completed=True)  # Before the request, whose answer may be lost.
        if not (editable and self._edit(f"/check-runs/{self._remote.id}", body)):
            marker = f"vkfarm {self._post.revision}"
            body |= {"name": self._name, "head_sha": commit, "external_id": marker}
            self._remember(id=self._create("/check-runs", body, marker), completed=bool(conclusion), doubt="")

    def _comment(self, text: TextPost) -> None:
        path, body = f"/issues/{text.number}/comments", {"body": text.body}
        if self._remote.doubt:
            self._settle_doubt(path)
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
        self._remember(id=comment, bad=self._remote.doubt_bad, doubt="", outdated=outdated)

    def _settle_doubt(self, path: str) -> None:
        """Anybody can write the marker, so the author counts too."""
        marked = [
            comment
            for comment in map(Comment.model_validate, self._rest.items(path))
            if comment.id > self._remote.id and (comment.body or "").startswith(self._remote.doubt)
        ]
        account = self._rest.account() if marked else ""
        for comment in marked:
            if comment.user and (comment.user.login == account if account else comment.user.type == "Bot"):
                return self._adopt(comment.id)
        return self._remember(doubt="")
