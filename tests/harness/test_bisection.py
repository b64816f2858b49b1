"""Bisection follows rows, and failed checks, as it does a shader's benchmarks."""

import pytest

from tests.fixtures.store import device, pool
from tests.harness.support import file, needs_sandbox, times
from vkfarm.manifest.load import ExternalFile
from vkfarm.model.run import Selection
from vkfarm_cli.local import runner
from vkfarm_cli.local.bisection import bisect_here
from vkfarm_cli.local.workspace import Workspace
from vkfarm_worker.runners.harness import runner as harness_runner


@pytest.mark.parametrize("keys", [{}, {"check": "! grep -q 150 built.json"}], ids=["slower", "wrong"])
@needs_sandbox
def test_the_culprit_is_found_past_a_commit_that_does_not_build(history, monkeypatch, keys):
    monkeypatch.setattr(runner, "local_devices", lambda _: [device(pool())])
    monkeypatch.setattr(harness_runner, "with_device", lambda sandbox, _: sandbox)
    fast, slow = times(**{"BM/64": 100}), times(**{"BM/64": 150})
    edits = [fast, {"README": ""}, {"src/times.json": None, "src/a": ""}, fast, slow, {"README": "words"}]
    commits = [history.commit(edit) for edit in edits]
    workspace = Workspace(history.path)
    good, bad = (workspace.repository.commit(commit) for commit in (commits[0], commits[-1]))
    report = bisect_here(
        workspace.with_harnesses(ExternalFile("harnesses.toml", file(**keys).encode())), good, bad, Selection()
    )
    assert [commit for commit in commits if commit[:7] in report.summary] == [commits[4]], report
