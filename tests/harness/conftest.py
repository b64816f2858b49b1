import pytest


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("VKFARM_BUILDS", str(tmp_path / "builds"))
    return tmp_path / "builds" / "harnesses"
