"""The ncnn preset's scripts, with programs that note their arguments in place of what the compilers make."""

import os
import subprocess

import pytest

from vkfarm.errors import InputError
from vkfarm.sources.harness.presets import preset
from vkfarm.sources.harness.schema import read_harnesses

HARNESS = read_harnesses(preset("ncnn").content, "")["benchncnn"]
LIST = """
    benchmark("net", ncnn::Mat(227, 225, 3), opt, net_param_data);
    benchmark("net_int8", ncnn::Mat(227, 225, 3), opt, net_int8_param_data);
    // benchmark("retired", ncnn::Mat(8, 8, 3), opt, retired_param_data);
    benchmark("net_ssd", ncnn::Mat(300, 300, 3), opt, net_ssd_param_data);
    benchmark("yolo-1.1", ncnn::Mat(320, 320, 1), opt, yolo_1_1_param_data);
"""
NET = "param=net(227x225x3) shape=[227,225,3]"
SSD = "param=net_ssd(300x300x3) shape=[300,300,3]"
YOLO = "param=yolo_1_1(320x320x1) shape=[320,320,1]"


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)


def run(command, folder, **variables):
    variables = os.environ | {"VKFARM_DEVICE_INDEX": "2"} | variables
    return subprocess.run(
        ["sh", "-ec", command], cwd=folder, env=variables, capture_output=True, text=True, check=False
    )


@pytest.fixture
def built(tmp_path):
    (models := tmp_path / "benchmark/models").mkdir(parents=True)
    (tmp_path / "benchmark/benchncnn.cpp").write_text(LIST)
    for name in ("net", "net_int8", "net_ssd", "yolo-1.1"):
        (models / f"{name}.param").write_text(name)
    for tool in ("cmake", "c++"):
        write_program(tmp_path / "tools" / tool, "")
    write_program(tmp_path / "out/benchmark/benchncnn", 'echo "$@"')
    assert run(HARNESS.build, tmp_path, PATH=f"{tmp_path}/tools:{os.environ['PATH']}").returncode == 0
    return tmp_path


def test_the_models_are_those_that_benchncnn_runs_on_a_device(built):
    assert {path.name: path.read_text() for path in (built / "out/models").iterdir()} == {
        "net(227x225x3)": "net",
        "net_ssd(300x300x3)": "net_ssd",
        "yolo_1_1(320x320x1)": "yolo-1.1",
    }


@pytest.mark.parametrize(
    ("only", "expected"),
    [("", [NET, SSD, YOLO]), ("net", [NET]), ("net_ssd(300x300x3),yolo_1_1", [SSD, YOLO]), ("ssd", [])],
)
def test_it_runs_the_wanted_models_on_the_device(built, only, expected):
    lines = run(HARNESS.run, built, VKFARM_ONLY=only).stdout.splitlines()
    assert sorted(lines) == [f"4 1 0 2 0 {model}" for model in expected]


@pytest.mark.parametrize(("only", "status"), [("", 1), ("net_ssd", 1), ("net,yolo_1_1", 0)])
def test_the_check_fails_if_any_wanted_model_does(built, only, status):
    write_program(built / "out/check-layers", "case $1 in *ssd*) exit 1;; esac")
    assert run(HARNESS.check, built, VKFARM_ONLY=only).returncode == status


def test_it_takes_no_model():
    with pytest.raises(InputError, match="the preset ncnn takes no --model"):
        preset("ncnn", "net.param")
