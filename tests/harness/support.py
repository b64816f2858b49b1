"""These helpers make harnesses that are shell scripts, and skip tests that need a missing sandbox."""

import json
import shutil
from pathlib import Path

import pytest
import tomli_w

from vkfarm.git.repository import Repository
from vkfarm.git.snapshot import Snapshot
from vkfarm.git.tree import GitTree
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare
from vkfarm.sources.harness.schema import Harness
from vkfarm.sources.harness.source import HarnessSource
from vkfarm.sources.harness.task import HarnessJob

SCRIPT = {
    "build": "cp src/times.json built.json",
    "run": "cat built.json",
    "check": "true",
    "format": "vkfarm",
    "paths": ["src"],
}
PROJECT = Path(__file__).parent / "project"

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def times(device="", **rows):
    """Return the files of a project whose program prints these microseconds."""
    timings = [{"name": name, "us": us} for name, us in rows.items()]
    return {"src/times.json": json.dumps({"timings": timings} | ({"device": device} if device else {}))}


def harness(**keys):
    return Harness(**SCRIPT | keys)


def file(**keys):
    return tomli_w.dumps({"harnesses": {"own": SCRIPT | keys}})


def prepared(history, base, head, pools, *, only=(), everything=False, trusted=(), **keys):
    repository = Repository(history.path)
    old, new = (Snapshot(repository, commit, commit in trusted) for commit in (base, head))
    with GitTree(history.path, base) as before, GitTree(history.path, head) as after:
        source = HarnessSource({"own": harness(**keys)}, str(history.path), old, new)
        inputs = RunInputs(before, after, changed=repository.changed_files(base, head), extra_sources=[source])
        return prepare(inputs, pools, Selection(only=only, all=everything))


def tasks(work):
    return [job.task for job in work.jobs if isinstance(job, HarnessJob)]


def verdicts(results):
    return {result.case: result.verdict for result in results}
