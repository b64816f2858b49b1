"""A program that follows the manual of release 7923a35 keeps working.

`data/interface.json` lists that release's names. Today's code may have more, and never fewer. The keys of reports and
run files are held with their figures, in `test_stored.py`.
"""

import json

import httpx
import pytest
import tomli_w

from tests.fixtures.farm import api
from tests.release import surfaces
from tests.release.restoring import DATA

RELEASED = json.loads((DATA / "interface.json").read_text())


@pytest.mark.parametrize("kind", ["commands", "settings", "manifest_keys"])
def test_the_names_stay(kind):
    assert set(RELEASED[kind]) - getattr(surfaces, kind)() == set()


@pytest.mark.parametrize("kind", ["metrics", "answer_keys"])
def test_the_names_that_a_farm_serves_stay(restored, kind):
    assert set(RELEASED[kind]) - getattr(surfaces, kind)(restored) == set()


def test_the_routes_stay(restored):
    def served(route):
        """No token is sent, so nothing changes."""
        response = client.request(*route.split())
        return response.status_code != 405 and response.json() != {"detail": "Not Found"}

    with httpx.Client(base_url=restored.url, trust_env=False) as client:
        assert not served("GET /api/nothing") and not served("PUT /api/runs")
        assert [route for route in RELEASED["routes"] if not served(route)] == []


def test_the_keys_of_a_harness_stay(restored):
    def put(**keys):
        text = tomli_w.dumps({"harnesses": {"own": RELEASED["harness"] | keys}})
        return client.put("/api/harnesses?repo=outside", json={"file": text})

    with api(restored) as client:
        assert put(misspelt=1).is_client_error
        assert [name for name in RELEASED["formats"] if not put(format=name).is_success] == []
