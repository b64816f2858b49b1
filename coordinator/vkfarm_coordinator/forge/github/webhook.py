"""`POST /webhooks/github` checks a delivery's signature, stores it for the bot's tasks, and answers at once."""

import hmac
from collections.abc import Callable
from urllib.parse import parse_qs

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from vkfarm.model.record import digest
from vkfarm.model.repo import Repo
from vkfarm.store import repos
from vkfarm.store.database import Connection
from vkfarm.store.forge import cursors, inbox
from vkfarm_coordinator.forge import events
from vkfarm_coordinator.forge.github.adapter import GitHubForge
from vkfarm_coordinator.forge.github.payloads import WebhookPayload
from vkfarm_coordinator.forge.github.posting import check_name

LARGEST_BODY = 25 * 2**20
"""GitHub sends nothing larger."""
_EVENTS = ("pull_request", "issue_comment", "push", "merge_group", "check_run", "check_suite")
_PULL_ACTIONS = ("opened", "synchronize", "reopened", "ready_for_review", "edited", "closed")


def webhook_router(github: GitHubForge, wake: Callable[[], None]) -> APIRouter:
    router = APIRouter()

    @router.post("/webhooks/github", status_code=202)
    async def receive(request: Request) -> dict[str, str]:
        if github.settings.webhook_secret is None:
            raise HTTPException(403, "the webhook is off: VKFARM_GITHUB_WEBHOOK_SECRET is not set")
        body = await _signed_body(request, github.settings.webhook_secret.get_secret_value())
        outcome = await run_in_threadpool(_receive, github, request, body)
        wake()
        return {"detail": outcome}

    return router


async def _signed_body(request: Request, secret: str) -> bytes:
    given = request.headers.get("x-hub-signature-256")
    if given is None:
        raise HTTPException(401, "the delivery is not signed: give the webhook its secret on GitHub")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise HTTPException(413, f"the body is larger than {LARGEST_BODY // 2**20} MiB")
    if not hmac.compare_digest(given.encode(), f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}".encode()):
        raise HTTPException(401, "the signature does not match VKFARM_GITHUB_WEBHOOK_SECRET")
    return bytes(body)


def _receive(github: GitHubForge, request: Request, body: bytes) -> str:
    event = request.headers.get("x-github-event", "")
    if event not in _EVENTS:
        return "pong" if event == "ping" else "ignored: the bot does not use this event"
    form = request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    try:
        delivery = WebhookPayload.model_validate_json(parse_qs(body.decode())["payload"][0] if form else body)
    except (ValidationError, UnicodeDecodeError, KeyError):
        raise HTTPException(400, f"the body is not GitHub's JSON for a {event} event") from None
    key = f"delivery {request.headers.get('x-github-delivery', digest(body))[:100]}"
    name = delivery.repository.full_name.lower() if delivery.repository else None
    with github.database.transaction() as connection:
        meant = [repo for repo in repos.listing(connection) if (github.settings.name_of(repo) or "").lower() == name]
        stored = [
            _store(connection, github, repo, event, key, delivery) for repo in meant if repo.poll or github.serves(repo)
        ]
    if not stored:
        return f"ignored: {'the bot has no token or App' if meant else 'this repository is not registered'}"
    return "queued" if any(stored) else "ignored: there is nothing new to do"


def _store(
    connection: Connection, github: GitHubForge, repo: Repo, event: str, key: str, delivery: WebhookPayload
) -> bool:
    issue, comment = delivery.issue, delivery.comment
    moves_main = delivery.ref == f"refs/heads/{repo.main_branch}" and not delivery.deleted
    # Only an App gets `merge_group`. A repository's own webhook sees the queue push its branches.
    if event == "merge_group" or (event == "push" and (moves_main or github.queue_entry(delivery.ref or ""))):
        cursors.make_due(connection, repo.name, "branch")
        return True
    check = delivery.check_run or delivery.check_suite
    if check and delivery.action == "rerequested" and delivery.sender and check.name in (None, check_name(repo.name)):
        return events.add_rerun(connection, repo.name, key, check.head_sha, delivery.sender.login)
    if event == "pull_request" and delivery.pull_request and delivery.action in _PULL_ACTIONS:
        return inbox.add(connection, repo.name, key, delivery.pull_request.number)
    if event == "issue_comment" and delivery.action == "created" and comment and comment.user and issue:
        return issue.pull_request is not None and events.add_comment(
            connection, repo.name, issue.number, comment.id, comment.user.login, comment.body or ""
        )
    return False
