"""The bot runs in this process, on a real database, with its periodic tasks taken one step at a time."""

import hmac
import json
import uuid
from datetime import timedelta
from urllib.parse import urlencode

from fastapi.testclient import TestClient

from tests.fixtures.store import device, pool
from vkfarm.git.repository import Commit
from vkfarm.model.job import ShaderJob
from vkfarm.model.repo import Repo
from vkfarm.store import jobs, repos, results, runs
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.api.app import create_app
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.forge import routes
from vkfarm_coordinator.forge.branches import follow_branches
from vkfarm_coordinator.forge.events import handle_event
from vkfarm_coordinator.forge.github.adapter import GitHubForge
from vkfarm_coordinator.forge.github.credentials import git_environment
from vkfarm_coordinator.forge.github.feature import feature
from vkfarm_coordinator.forge.github.polling import poll
from vkfarm_coordinator.forge.github.settings import GitHubSettings
from vkfarm_coordinator.forge.reporter import report_changes
from vkfarm_coordinator.forge.sender import send
from vkfarm_coordinator.mirror import Mirrors

SECRET = "It's a Secret to Everybody"
A, B, C = "a" * 40, "b" * 40, "c" * 40
NVIDIA, AMD = pool("NVIDIA"), pool("AMD")


def signed(event, payload, *, form=False, delivery=None, secret=SECRET):
    """Return the arguments with which to post a delivery."""
    text = payload if isinstance(payload, str) else json.dumps(payload)
    body = (urlencode({"payload": text}) if form else text).encode()
    headers = {
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery or str(uuid.uuid4()),
        "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
    }
    return {"url": "/webhooks/github", "content": body, "headers": headers}


class Bot:
    def __init__(self, database, home, github):
        self.database, self.github = database, github
        self.context = CoordinatorContext(
            database, Mirrors(home, git_environment), "farm-token", "http://dashboard.test", lambda: None, lambda: None
        )
        self.restart()

    def restart(self):
        """Read the variables again."""
        self.forge = GitHubForge(self.database, GitHubSettings.read())
        app = create_app(self.context, [feature(self.context), Feature(guarded=[routes.router])])
        self.http = TestClient(app, headers={"Authorization": "Bearer farm-token"})

    def register(self, **more):
        with self.database.transaction() as connection:
            repos.add(
                connection, Repo(**{"name": "kernels", "url": self.github.git_url, "main_branch": "main", **more})
            )

    def sql(self, query, *values):
        with self.database.transaction() as connection:
            found = connection.execute(query, values or None)
            return found.fetchall() if found.description is not None else None

    def runs(self):
        rows = self.sql("SELECT request ->> 'commit' AS commit, stage FROM runs ORDER BY id")
        return [(row["commit"], row["stage"]) for row in rows]

    def work(self):
        """Do all that is due."""
        while handle_event(self.context, self.forge):
            pass
        self.sql("UPDATE watches SET due = now()")
        report_changes(self.context, self.forge)
        while send(self.context, self.forge):
            pass

    def wait(self):
        """Work as if every delay had passed."""
        for table in ("inbox", "outbox", "cursors"):
            self.sql(f"UPDATE {table} SET due = now()")
        self.sql("DELETE FROM github_pauses")
        self.work()

    def poll(self):
        self.sql("UPDATE cursors SET due = now()")
        poll(self.forge)
        self.work()

    def follow(self):
        self.sql("UPDATE cursors SET due = now()")
        follow_branches(self.context, self.forge)
        self.work()

    def deliver(self, event, payload, **more):
        self.http.post(**signed(event, payload, **more)).raise_for_status()
        self.work()

    def push(self, sha, number=1, **more):
        self.deliver("pull_request", self.github.push(number, sha, **more))

    def say(self, body, author="maintainer", number=1):
        self.deliver("issue_comment", self.github.say(number, body, author))

    def plan(self, run, expected, uncovered=(), asleep=()):
        """Plan the run in the planner's place, so that each of these pools owes one result."""
        ((commit, _),) = self.runs()[run - 1 : run]
        with self.database.transaction() as connection:
            runs.resolve(connection, run, Commit(hash=commit, subject="Load only if in range"), Commit(hash="5" * 40))
            runs.mark_planned(connection, run, [], uncovered)
            for owing in expected:
                inventory.register(connection, device(owing), timedelta(hours=1))
                runs.expect(connection, run, owing.key, 1)
                jobs.add(connection, run, owing.key, 0, [ShaderJob(measurements=(), comparisons=1)])
        self.sql("UPDATE devices SET online_until = now() WHERE pool = ANY(%s)", [owing.key for owing in asleep])
        self.work()

    def finish(self, run, of, result):
        """Deliver a result in a worker's place."""
        with self.database.transaction() as connection:
            results.append(connection, run, of.key, result)
        self.sql("UPDATE jobs SET state = 'done' WHERE run = %s AND pool = %s AND state = 'queued'", run, of.key)
        self.work()

    def measure(self, sha, result, **more):
        """Push a commit, and deliver its one result."""
        self.push(sha, **more)
        run = len(self.runs())
        self.plan(run, [AMD])
        self.finish(run, AMD, result)
