"""Jobs are told apart by their tags, and those stored before there were tags get theirs in the upgrade."""

from datetime import timedelta

import pytest
from pydantic import ValidationError

from tests.fixtures.store import device, insert_job, migrate_to, pool
from vkfarm.model.job import ShaderJob
from vkfarm.sources.harness.task import HarnessJob
from vkfarm.sources.jobs import read_job
from vkfarm.store import jobs, schema
from vkfarm.store.database import Database
from vkfarm.store.fleet import inventory

LEASE = timedelta(minutes=5)
HARNESS = {"build": "make", "run": "./bench", "format": "google-benchmark", "paths": ["src/**"]}
TASK = {"name": "own", "harness": HARNESS, "origin": "", "base": None, "head": {"plan": "p"}, "threshold": 0.01}


@pytest.mark.parametrize(("extra", "kind"), [({}, ShaderJob), ({"harness": TASK}, HarnessJob)])
def test_a_job_without_a_tag_gets_one_in_the_upgrade(database_url, extra, kind):
    willing = device(pool()).model_copy(update={"job_kinds": ("shader", "harness")})
    with Database(database_url) as database, database.transaction() as connection:
        migrate_to(connection, 8)
        connection.execute("INSERT INTO repos (name, url, main_branch, suite) VALUES ('r', '/r', 'main', 'a.toml')")
        inventory.register(connection, willing, LEASE)
        _, number = insert_job(connection, willing.pool, measurements=[], comparisons=3, **extra)
        schema.migrate(connection)
        inventory.register(connection, willing, LEASE)
        job = read_job(jobs.claim(connection, number, willing, LEASE)[1])
        kernels = connection.execute("SELECT kernels FROM jobs").fetchone()["kernels"]
    assert (type(job), job.comparisons, set(kernels or ())) == (kind, 3, job.kernels)
    assert job.payload().get("harness") == extra.get("harness")
    assert read_job(job.payload()) == job


def test_a_job_of_an_unknown_kind_is_refused():
    with pytest.raises(ValidationError):
        read_job({"version": 1, "kind": "unheard of", "measurements": [], "comparisons": 1})
