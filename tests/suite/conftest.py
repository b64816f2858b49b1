import pytest

from tests.suite.support import SuiteFactory
from vkfarm.settings import Settings


@pytest.fixture(scope="session")
def build_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture
def suites(tmp_path, build_cache, monkeypatch):
    """Builds are shared between tests, but never with an earlier session."""
    monkeypatch.setenv("VKFARM_GLSLC", Settings.read().required("glslc"))
    monkeypatch.setenv("VKFARM_CACHE", str(build_cache))
    return SuiteFactory(tmp_path)
