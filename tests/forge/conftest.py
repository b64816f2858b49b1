import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.forge.stand_in import APP_ID, TOKEN, GitHub
from tests.forge.support import SECRET, Bot


@pytest.fixture
def github(history, monkeypatch):
    """Start the stand-in. The variables point at it before they hold any credentials."""
    stand_in = GitHub(history)
    for name, value in {"API_URL": stand_in.api_url, "TOKEN": TOKEN, "WEBHOOK_SECRET": SECRET}.items():
        monkeypatch.setenv(f"VKFARM_GITHUB_{name}", value)
    yield stand_in
    stand_in.close()


@pytest.fixture(scope="session")
def app_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture
def app(github, app_key, tmp_path, monkeypatch):
    """Set an App in the token's place. Ask for this fixture before `bot`."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (tmp_path / "app.pem").write_bytes(app_key.private_bytes(*form))
    github.app_key = app_key.public_key()
    monkeypatch.delenv("VKFARM_GITHUB_TOKEN")
    monkeypatch.setenv("VKFARM_GITHUB_APP_ID", APP_ID)
    monkeypatch.setenv("VKFARM_GITHUB_APP_KEY_FILE", str(tmp_path / "app.pem"))


@pytest.fixture
def bot(database, github, tmp_path):
    running = Bot(database, tmp_path / "home", github)
    running.register()
    return running
