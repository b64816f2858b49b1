"""These fixtures run a coordinator's admin routes in this process, on real servers."""

import pytest
from fastapi.testclient import TestClient

from vkfarm.model.repo import Repo
from vkfarm.store import repos
from vkfarm_cli.remote.client import Client
from vkfarm_coordinator import admin
from vkfarm_coordinator.api import routes
from vkfarm_coordinator.api.app import create_app
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.repositories import routes as repo_routes

TOKEN = "a-token-for-these-tests"


@pytest.fixture
def http(database, database_url, redis_url, tmp_path, monkeypatch):
    """Return a client of the routes, which the commands call too."""
    monkeypatch.setenv("VKFARM_DATABASE_URL", database_url)
    monkeypatch.setenv("VKFARM_REDIS_URL", redis_url)
    with database.transaction() as connection:
        repos.add(connection, Repo(name="r", url="/r", main_branch="main"))
    context = CoordinatorContext(database, Mirrors(tmp_path), TOKEN, None, lambda: None, lambda: None)
    app = create_app(context, [Feature(guarded=[routes.router, repo_routes.router]), admin.feature(context)])
    client = Client.__new__(Client)
    client._http = TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"})
    monkeypatch.setattr(Client, "find", lambda: client)
    return client._http
