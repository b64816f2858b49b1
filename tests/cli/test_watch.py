"""These tests run `vkfarm compare --watch`."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

from tests.fixtures.farm import vkfarm
from tests.fixtures.history import STARTER
from vkfarm.git.repository import Repository
from vkfarm_cli.local.saves import watching


def test_each_save_is_answered_and_a_broken_one_does_not_end_the_watch(history, lavapipe):
    history.commit(STARTER)
    command = [sys.executable, "-m", "vkfarm_cli", "compare", "HEAD", "--watch", "--json", "--device", lavapipe.key]
    with subprocess.Popen(
        command,
        cwd=history.path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits SIG_IGN.
    ) as run:

        def verdicts():
            return {result["verdict"] for result in json.loads(run.stdout.readline())["results"]}

        try:
            assert verdicts() == {"unchanged"}
            history.write({"gemm.comp": STARTER["gemm.comp"].replace("sum += ", "sum -= ")})
            assert verdicts() == {"wrong"}
            history.write({"vkfarm.toml": "[broken"})
            assert any(line.startswith("vkfarm: vkfarm.toml") for line in run.stderr)
            history.write(STARTER)
            assert any(verdicts() == {"unchanged"} for _ in range(3))
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == 130


def test_a_log_or_a_swap_file_is_no_save_and_a_tracked_file_is(history):
    history.commit({"table.bin": "1"})
    with watching(Repository(history.path)) as saves, ThreadPoolExecutor(1) as thread:
        saved = thread.submit(saves.wait)
        history.write({"run.log": "a line", ".gemm.comp.swp": ""})
        was_early = bool(wait([saved], 0.3).done)
        history.write({"table.bin": "2"})
        saved.result(60)
    assert not was_early


def test_a_fixed_head_cannot_be_watched(history):
    history.commit(STARTER)
    vkfarm("compare", "HEAD", "HEAD", "--watch", cwd=history.path).assert_refused("working tree")
