"""Jobs are told apart by their tags, and those stored before there were tags are still read."""

import pytest
from pydantic import ValidationError

from vkfarm.model.job import ShaderJob
from vkfarm.sources.harness.task import HarnessJob
from vkfarm.sources.jobs import read_job

HARNESS = {"build": "make", "run": "./bench", "format": "google-benchmark", "paths": ["src/**"]}
TASK = {"name": "own", "harness": HARNESS, "origin": "", "base": None, "head": {"plan": "p"}, "threshold": 0.01}


@pytest.mark.parametrize(("extra", "kind"), [({}, ShaderJob), ({"harness": TASK}, HarnessJob)])
def test_a_job_without_a_tag_is_read_and_stored_again_with_one(extra, kind):
    job = read_job({"version": 1, "measurements": [], "comparisons": 3, **extra})
    assert (type(job), job.comparisons) == (kind, 3)
    assert job.payload()["kind"] == job.kind
    assert job.payload().get("harness") == extra.get("harness")
    assert read_job(job.payload()) == job


def test_a_job_of_an_unknown_kind_is_refused():
    with pytest.raises(ValidationError):
        read_job({"version": 1, "kind": "unheard of", "measurements": [], "comparisons": 1})
