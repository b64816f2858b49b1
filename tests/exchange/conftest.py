"""The command line and the coordinator's routes in the test's own process, on real Postgres."""

import sys

import pytest
from fastapi.testclient import TestClient

from tests.fixtures.farm import Outcome
from vkfarm_cli.main import main
from vkfarm_cli.remote.client import Client
from vkfarm_coordinator import exchange
from vkfarm_coordinator.api import routes
from vkfarm_coordinator.api.app import create_app
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.repositories import routes as repo_routes


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["vkfarm", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        return Outcome(end.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def context(database, tmp_path):
    return CoordinatorContext(
        database, Mirrors(tmp_path / "home"), "a-token-for-tests", None, lambda: None, lambda: None
    )


@pytest.fixture
def client(context, monkeypatch):
    app = create_app(context, [Feature(guarded=[routes.router, repo_routes.router]), exchange.feature(context)])
    found = Client("http://localhost", context.token)
    with TestClient(app, headers={"Authorization": f"Bearer {context.token}"}) as found._http:
        monkeypatch.setattr(Client, "find", lambda: found)
        yield found
