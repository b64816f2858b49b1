"""Polling asks GitHub what has changed, in place of webhooks, and for the deliveries that never came."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, takewhile

from vkfarm.model.repo import Repo
from vkfarm.store.database import Connection
from vkfarm.store.forge import cursors, inbox, pulls
from vkfarm_coordinator.forge import events, feeds
from vkfarm_coordinator.forge.github.adapter import GitHubForge
from vkfarm_coordinator.forge.github.payloads import CommentPayload, PullPayload
from vkfarm_coordinator.forge.interface import served_repos

OVERLAP = timedelta(minutes=5)
"""Each poll reads this far back, since GitHub's lists lag and its clock is not ours."""
FIRST_PULLS = 10
"""Of the pull requests that are open when a repository is added, the latest are run. The rest are when they change."""


def poll(github: GitHubForge) -> bool:
    with github.database.transaction() as connection:
        served = [] if github.is_rate_limited(connection) else list(served_repos(connection, github).values())
    feeds.read_due(github.database, served, "pulls", github.poll_interval, partial(_read_pulls, github))
    feeds.read_due(github.database, served, "comments", github.poll_interval, partial(_read_comments, github))
    return False


def _read_pulls(github: GitHubForge, connection: Connection, repo: Repo, position: str) -> str:
    listing = github.rest(repo).items("/pulls", polled=True, state="all", sort="updated", direction="desc")
    latest = map(PullPayload.model_validate, listing)
    if position:
        since = datetime.fromisoformat(position)
        read = candidates = list(takewhile(lambda pull: pull.updated_at >= since - OVERLAP, latest))
    else:
        since, read = datetime.fromtimestamp(0, UTC), list(islice(latest, 100))
        candidates = [pull for pull in read if pull.state == "open"][:FIRST_PULLS]
    for pull in reversed(candidates):
        stored = pulls.find(connection, repo.name, pull.number)
        settled = pull.in_repository(github.rest(repo).name).matches(stored) if stored else pull.state != "open"
        if not settled:
            inbox.requeue(connection, repo.name, pull.number)
    return max([since, *(pull.updated_at for pull in read)]).isoformat()


def _read_comments(github: GitHubForge, connection: Connection, repo: Repo, position: str) -> str:
    newest = datetime.fromisoformat(position) if position else cursors.start_time(connection, repo.name)
    since = (newest - OVERLAP).astimezone(UTC)
    query = {"since": f"{since:%Y-%m-%dT%H:%M:%SZ}", "sort": "created", "direction": "asc"}
    comments = [
        CommentPayload.model_validate(fields)
        for fields in github.rest(repo).items("/issues/comments", polled=True, **query)
    ]
    for comment in comments:
        # `since` also brings old comments that were edited. A comment on a plain issue has another address.
        if comment.user and comment.created_at >= since and (pull := re.search(r"/pull/(\d{1,9})#", comment.html_url)):
            events.add_comment(connection, repo.name, int(pull[1]), comment.id, comment.user.login, comment.body or "")
    return max([newest, *(comment.created_at for comment in comments)]).isoformat()
