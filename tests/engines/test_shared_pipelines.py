"""A job's processes hand each other their compiled pipelines, and nothing of that outlasts the job."""

import numpy as np
import pytest

from tests.engines.work import held, step, work
from vkfarm_worker.engines.shared_pipelines import SharedPipelines

SEVEN = "layout(local_size_x = 1) in; layout(binding = 0) buffer Y { uint y; }; void main() { y = 7; }"


@pytest.fixture
def shared(device, tmp_path, monkeypatch):
    monkeypatch.setenv("VKFARM_CACHE", str(tmp_path))
    return SharedPipelines(device)


def test_the_next_process_gives_its_driver_what_the_first_compiled(
    device, validation, open_engines, shared, tmp_path, monkeypatch
):
    from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice

    create, given, left = LogicalDevice.create, [], []

    def noted(context, kind, info, owner):
        given.extend([info.initialDataSize] if kind == "PipelineCache" else [])
        return create(context, kind, info, owner)

    monkeypatch.setattr(LogicalDevice, "create", noted)
    job = work([held("y", np.zeros(1, "u4"), "output")], step(SEVEN, "y"))
    with shared.kept():
        for _ in range(2):
            with open_engines(validation.watch(device).model_copy(update={"engines": ("vulkan",)})) as engines:
                assert [job.outputs(engines.vulkan)["y"][0] for _ in range(2)] == [7, 7]
            [file] = tmp_path.glob("pipelines/*/*")
            left.append(len(shared.read(file.name)))
    assert given == [0, left[0]] and left[0] >= 32, "a cache's header has 32 bytes"
    assert not file.exists()
    assert validation.messages() == ""


def test_a_damaged_file_is_not_given_to_the_driver(shared, tmp_path):
    with shared.kept():
        shared.write("name", b"compiled" * 100)
        [file] = tmp_path.glob("pipelines/*/*")
        whole = file.read_bytes()
        for damaged in (b"", whole[:-1], whole.replace(b"com", b"cam", 1)):
            file.write_bytes(damaged)
            assert shared.read("name") == b""


def test_nothing_is_written_outside_a_job_and_a_cache_that_is_a_file_stops_none(shared, tmp_path):
    shared.write("name", b"compiled")
    assert not list(tmp_path.iterdir())
    (tmp_path / "pipelines").touch()
    with shared.kept():
        shared.write("name", b"compiled")
        assert shared.read("name") == b""
