"""These fixtures record real programs, and verify their replays."""

import pytest

from vkfarm_cli.local import recording
from vkfarm_worker.runners.replay.verification import Verifier
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor


@pytest.fixture(scope="module")
def record(lavapipe, tmp_path_factory):
    def run(command, device=lavapipe, path=None, limit=1 << 30):
        path = path or tmp_path_factory.mktemp("recording") / "program.rec"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(recording, "select_devices", lambda _: [device])
            return recording.record_command(path, list(map(str, command)), [], limit)

    return run


@pytest.fixture(scope="module")
def verifier(lavapipe):
    children = ChildSupervisor(lavapipe)
    yield Verifier(children)
    children.retire()
