import pytest
from filelock import FileLock

from vkfarm.errors import InputError, UnavailableError
from vkfarm_cli.remote.address import ADDRESS_FILE, LOCK_FILE, FarmAddress, find_farm

LOCAL = FarmAddress(url="http://127.0.0.1:8700", token="local")


@pytest.fixture
def lock(tmp_path, monkeypatch):
    monkeypatch.setenv("VKFARM_HOME", str(tmp_path))
    (tmp_path / ADDRESS_FILE).write_text(LOCAL.model_dump_json())
    with FileLock(tmp_path / LOCK_FILE) as lock:
        yield lock


def test_the_file_counts_only_while_its_farm_lives(lock):
    assert find_farm() == LOCAL
    lock.release()
    with pytest.raises(UnavailableError, match="vkfarm up"):
        find_farm()


def test_the_local_token_goes_to_no_other_farm(lock, monkeypatch):
    monkeypatch.setenv("VKFARM_URL", "http://localhost:8700/")
    assert find_farm() == LOCAL
    monkeypatch.setenv("VKFARM_URL", "https://farm.example/")
    with pytest.raises(InputError, match="VKFARM_TOKEN is not set"):
        find_farm()
    monkeypatch.setenv("VKFARM_TOKEN", "pasted\r\n")
    assert find_farm() == FarmAddress(url="https://farm.example", token="pasted")


@pytest.mark.parametrize(
    "url", ["farm.example:8700", "http://", "http://farm.example:port", "http://me:pw@farm.example"]
)
def test_a_malformed_url_is_refused(lock, monkeypatch, url):
    monkeypatch.setenv("VKFARM_URL", url)
    with pytest.raises(InputError, match="must be of the form"):
        find_farm()
