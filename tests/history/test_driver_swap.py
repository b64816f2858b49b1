"""A real worker changes its driver, from the system's build of lavapipe to the one that vkfarm downloads."""

import os
from pathlib import Path

import pytest

from tests.fixtures.farm import add_repo, api, eventually, settled
from tests.fixtures.history import spin
from vkfarm_cli.stack.farm import local_farm


def test_a_waiting_run_and_the_tip_are_measured_on_the_new_driver(history, tmp_path, monkeypatch):
    def farm_with(driver):
        monkeypatch.setenv("VKFARM_LAVAPIPE", str(driver))
        return local_farm(tmp_path / "farm", port=0, devices=["128 bits"], dashboard=False)

    def post(client, commit):
        return client.post("/api/runs", json={"commit": commit}).raise_for_status().json()["run"]

    downloaded = Path(os.environ["VKFARM_LAVAPIPE"])
    if not (system := Path("/usr/share/vulkan/icd.d") / downloaded.name).exists():
        pytest.skip("Mesa's Vulkan drivers are not installed")
    root, slower = history.commit(spin()), history.commit(spin("20"))
    with farm_with(system) as farm, api(farm) as client:
        add_repo(farm, history)
        assert [result["verdict"] for result in settled(farm, post(client, root))["results"]] == ["new"]
        (old,) = client.patch("/api/devices", json={"device": "128 bits", "action": "drain"}).json()
        waiting = post(client, slower)
        assert settled(farm, waiting)["results"] == []

    with farm_with(downloaded) as farm, api(farm) as client:
        (result,) = eventually(lambda: client.get(f"/api/runs/{waiting}").json()["results"])
        devices = {device["state"]: device["pool"]["driver"] for device in client.get("/api/devices").json()}
        assert devices["retired"] == old["pool"]["driver"] != devices["online"]
        assert (result["verdict"], result["device"]["driver"]) == ("slower", devices["online"])
        (note,) = settled(farm, waiting)["notes"]
        assert f"changed its driver from {devices['retired']} to {devices['online']}" in note
        tip = settled(farm, waiting + 1)
        assert (tip["kind"], [result["device"]["driver"] for result in tip["results"]]) == (
            "bench",
            [devices["online"]],
        )
