"""Asks GitHub what has changed: in place of webhooks, and for the deliveries that never came."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, takewhile

from vkfarm.model.repo import Repo
from vkfarm.store.database import Connection
from vkfarm_coordinator.forge import cursors, inbox, pulls
from vkfarm_coordinator.forge.context import BotContext
from vkfarm_coordinator.forge.github import limits
from vkfarm_coordinator.forge.github.payloads import Comment, Pull

OVERLAP = timedelta(minutes=5)
"""Each poll reads this far back, since GitHub's lists lag and its clock is not ours."""
FIRST_PULLS = 10
"""Of the pull requests that are open when a repository is added, the latest are run. The rest are when they change."""


def poll(hub: BotContext) -> bool:
    with hub.database.transaction() as connection:
        served = [] if limits.paused_until(connection) else list(hub.served(connection).values())
        due = cursors.due(connection, "pulls", served), cursors.due(connection, "comments", served)
    for repo in due[0]:
        cursors.advance(hub.database, repo, "pulls", hub.poll_interval, partial(_read_pulls, hub))
    for repo in due[1]:
        cursors.advance(hub.database, repo, "comments", hub.poll_interval, partial(_read_comments, hub))
    return False


def _read_pulls(hub: BotContext, connection: Connection, repo: Repo, position: str) -> str:
    listing = hub.rest(repo).items("/pulls", polled=True, state="all", sort="updated", direction="desc")
    latest = map(Pull.model_validate, listing)
    if position:
        since = datetime.fromisoformat(position)
        read = candidates = list(takewhile(lambda pull: pull.updated_at >= since - OVERLAP, latest))
    else:
        since, read = datetime.fromtimestamp(0, UTC), list(islice(latest, 100))
        candidates = [pull for pull in read if pull.state == "open"][:FIRST_PULLS]
    for pull in reversed(candidates):
        known = pulls.find(connection, repo.name, pull.number)
        settled = known.agrees_with(pull) if known else pull.state != "open"
        if not settled:
            inbox.add_again(connection, repo.name, pull.number)
    return max([since, *(pull.updated_at for pull in read)]).isoformat()


def _read_comments(hub: BotContext, connection: Connection, repo: Repo, position: str) -> str:
    (added,) = connection.execute("SELECT created_at FROM repos WHERE name = %s", [repo.name])
    newest = datetime.fromisoformat(position) if position else added["created_at"]
    since = (newest - OVERLAP).astimezone(UTC)
    query = {"since": f"{since:%Y-%m-%dT%H:%M:%SZ}", "sort": "created", "direction": "asc"}
    comments = [Comment.model_validate(each) for each in hub.rest(repo).items("/issues/comments", polled=True, **query)]
    for comment in comments:
        # `since` also brings old comments that were edited. A comment on a plain issue has another address.
        if comment.created_at >= since and (pull := re.search(r"/pull/(\d{1,9})#", comment.html_url)):
            inbox.add_comment(connection, repo.name, int(pull[1]), comment)
    return max([newest, *(comment.created_at for comment in comments)]).isoformat()
