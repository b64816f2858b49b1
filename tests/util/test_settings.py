import pytest

from vkfarm.errors import InputError
from vkfarm.settings import Settings


def test_a_tilde_in_a_path_means_the_home_folder(monkeypatch, tmp_path):
    for name, value in {
        "HOME": str(tmp_path),
        "VKFARM_HOME": "~/farm",
        "VKFARM_CA": "~/ca.pem",
        "VKFARM_URL": "~",
    }.items():
        monkeypatch.setenv(name, value)
    settings = Settings.read()
    assert (settings.home, settings.ca, settings.url) == (tmp_path / "farm", tmp_path / "ca.pem", "~")


def test_a_tilde_before_an_unknown_user_is_named(monkeypatch):
    monkeypatch.setenv("VKFARM_CACHE", "~no-such-user/cache")
    with pytest.raises(InputError, match=r"VKFARM_CACHE: .*~no-such-user/cache"):
        Settings.read()
