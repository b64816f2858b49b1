import pytest

from tests.release.restoring import restored_farm


@pytest.fixture(scope="package")
def restored(postgres_url, redis_url, tmp_path_factory):
    """Today's coordinator on the release's backup, with no worker."""
    with restored_farm(postgres_url, redis_url, tmp_path_factory.mktemp("restored")) as farm:
        yield farm
