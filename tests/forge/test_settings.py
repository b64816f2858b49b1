import pytest

from tests.forge.stand_in import NAME, TOKEN
from vkfarm.errors import InputError
from vkfarm.model.repo import Repo, check_accounts, github_name
from vkfarm_cli.doctor.checks import findings
from vkfarm_cli.doctor.github import check_github
from vkfarm_cli.remote.client import Client
from vkfarm_coordinator.forge.github.settings import GitHubSettings


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://GitHub.com/acme/llama.cpp.git/", "acme/llama.cpp"),
        ("git@github.com:acme/kernels.git", NAME),
        ("ssh://git@ssh.github.com:443/acme/kernels", NAME),
        ("https://github.com.example.com/acme/kernels", None),
        ("https://github.com/acme/..", None),
        ("/github.com/acme/kernels", None),
    ],
)
def test_the_name_comes_from_the_url(url, name):
    assert github_name(Repo(name="r", url=url), "github.com") == name


@pytest.mark.parametrize("options", [{"github": "kernels"}, {"github": "a/b?c"}, {"trusted": ("a b",)}])
def test_bad_names_are_refused(options):
    with pytest.raises(InputError):
        check_accounts(Repo(name="r", url="/r", **options))


@pytest.mark.parametrize(
    ("api_url", "origin"),
    [
        ("https://api.example.com/", "https://example.com"),
        ("https://git.example.com/api/v3", "https://git.example.com"),
        ("https://api.example.com/api/v3/", "https://api.example.com"),
    ],
)
def test_git_is_served_beside_the_api(api_url, origin):
    assert GitHubSettings(api_url=api_url).origin == origin


@pytest.fixture
def doctor(bot, monkeypatch):
    class Farm:
        def call(self, method, path):
            return bot.http.request(method, path).json()

    monkeypatch.setattr(Client, "find", Farm)
    return lambda: [f"{finding.level}: {finding.text}" for finding in findings(check_github)]


def test_doctor_checks_the_settings(doctor, github, monkeypatch):
    monkeypatch.setenv("VKFARM_GITHUB_TOKEN", f" {TOKEN}\r\n")
    assert doctor() == [
        f"ok: The farm's bot has its token, and follows {NAME}.",
        f"ok: {github.api_url} takes the token of farm-bot.",
        f"ok: {NAME} can be read.",
        "ok: The webhook has a secret.",
    ]
    github.may_push = False
    assert f"fault: {NAME}: farm-bot cannot set statuses." in doctor()
    for variables, words in [
        ({"TOKEN": "hunter2"}, "Bad credentials"),
        ({"TOKEN": "hunter2 é"}, "VKFARM_GITHUB_TOKEN"),
        ({"TOKEN": ""}, "nothing with which to answer"),
        ({"API_URL": github.api_url.replace("//", "//me:hunter2@")}, "VKFARM_GITHUB_API_URL"),
        ({"API_URL": github.api_url.replace("http", "ftp")}, "https://"),
        ({"APP_ID": "1"}, "VKFARM_GITHUB_APP_KEY_FILE"),
        ({"APP_ID": "1", "APP_KEY": "hunter2"}, "not both"),
        ({"APP_ID": "1", "APP_KEY": "hunter2", "TOKEN": ""}, "not an App's private key"),
    ]:
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"VKFARM_GITHUB_{name}", value)
            (fault,) = [line for line in doctor() if line.startswith("fault")]
        assert words in fault
        assert "hunter2" not in fault


def test_doctor_checks_an_app(app, doctor, github):
    assert doctor()[1:3] == [f"ok: {github.api_url} takes the App of vkfarm[bot].", f"ok: {NAME} can be read."]
