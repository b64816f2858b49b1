"""These tests run the installer on a small channel in a folder."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile

import pytest

from vkfarm.errors import InputError, UnavailableError
from vkfarm_cli.toolchain import kompute_build, provision
from vkfarm_cli.toolchain.programs import PROGRAMS, finished_mark
from vkfarm_cli.toolchain.provision import locate, provide


def write_channel(folder):
    """Write a channel whose one package is a glslc that only greets."""
    name, version = PROGRAMS["glslc"].packages[0].split("=")
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    files = {"info/index.json": json.dumps(index), "info/files": "bin/glslc\n", "bin/glslc": "#!/bin/sh\necho hello\n"}
    package = folder / "noarch" / f"{name}-{version}-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    index["sha256"] = hashlib.sha256(package.read_bytes()).hexdigest()
    (folder / "noarch/repodata.json").write_text(json.dumps({"packages": {package.name: index}}))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    write_channel(tmp_path / "channel")
    for program in PROGRAMS.values():
        monkeypatch.setenv(program.variable, "")
    monkeypatch.setenv("VKFARM_CONDA_CHANNEL", (tmp_path / "channel").as_uri())
    monkeypatch.setenv("VKFARM_CACHE", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


def test_two_processes_install_once_over_an_interrupted_install(cache):
    folder = PROGRAMS["glslc"].folder(cache)
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/glslc").write_text("half a file")
    (unpacking := cache / "packages/.shaderc-2026.3-0akpH4X").mkdir(parents=True)  # As rattler leaves it.
    assert locate("glslc").source == "missing"

    command = [sys.executable, "-c", "from vkfarm_cli.toolchain.provision import provide; provide('glslc')"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    outputs, errors = zip(*(process.communicate() for process in both), strict=True)

    assert [process.returncode for process in both] == [0, 0]
    assert outputs == ("", "")
    assert not unpacking.exists()
    assert "".join(errors).count("Installed glslc") == 1
    provide("glslc")
    assert subprocess.check_output([os.environ["VKFARM_GLSLC"]]) == b"hello\n"
    assert [path.name for path in cache.glob("programs/*/")] == [folder.name]


def test_a_build_removes_the_compiler_that_an_interrupted_one_left_outside_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = tmp_path / "with spaces"
    interrupted = kompute_build.scratch(folder)
    (interrupted.__enter__() / "gcc").touch()
    folder.rmdir()
    with kompute_build.scratch(folder) as scratch:
        assert list(tmp_path.glob("vkfarm-kp-*")) == [scratch]
    assert list(tmp_path.iterdir()) == [folder]


def test_what_is_installed_costs_no_process(cache, monkeypatch):
    folder = PROGRAMS["redis"].folder(cache)
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/redis-server").touch()
    finished_mark(folder).touch()
    monkeypatch.delattr(subprocess, "Popen")
    provide("redis")
    assert os.environ["VKFARM_REDIS_SERVER"] == str(folder / "bin/redis-server")


def test_a_named_program_is_used_and_nothing_is_installed(cache, monkeypatch):
    monkeypatch.setenv("VKFARM_GLSLC", "sh")
    provide("glslc")
    assert os.environ["VKFARM_GLSLC"].endswith("/bin/sh")
    assert not cache.exists()


@pytest.mark.parametrize("name", ["glslc", "vulkan", "lavapipe", "kp", "postgres", "redis"])
def test_a_setting_that_names_the_wrong_thing_is_refused(cache, monkeypatch, tmp_path, name):
    variable = PROGRAMS[name].variable
    for path, fault in ((tmp_path / "absent", "does not exist"), (tmp_path, "is not a")):
        monkeypatch.setenv(variable, str(path))
        with pytest.raises(InputError, match=f"{variable} names .*, which {fault}"):
            provide(name)


def test_a_needed_program_that_cannot_be_had_names_its_setting(cache):
    with pytest.raises(UnavailableError, match=r"Could not install Redis: .*redis-server.*VKFARM_REDIS_SERVER"):
        provide("redis")


def test_a_failed_kp_is_said_once_and_tried_again_on_request(cache, capfd):
    provide("kp")
    assert "Using the vulkan engine" in capfd.readouterr().err
    provide("kp")
    assert capfd.readouterr().err == ""
    assert not os.environ["VKFARM_KP"]
    assert locate("kp").failure
    provide("kp", retry=True)
    assert "Could not install kp" in capfd.readouterr().err


def test_the_systems_lavapipe_stands_in(cache, monkeypatch, tmp_path, capfd):
    (tmp_path / "lvp_icd.json").touch()
    monkeypatch.setattr(provision, "SYSTEM_DRIVERS", tmp_path)
    provide("lavapipe")
    assert os.environ["VKFARM_LAVAPIPE"] == str(tmp_path / "lvp_icd.json")
    assert f"Using {tmp_path}/lvp_icd.json" in capfd.readouterr().err


LOAD = """
import ctypes, os, numpy
ctypes.CDLL(os.environ["VKFARM_VULKAN_LOADER"])
import vulkan
vulkan.vkCreateInstance(vulkan.VkInstanceCreateInfo(ppEnabledLayerNames=["VK_LAYER_KHRONOS_validation"]), None)
"""


def test_the_loader_looks_for_the_systems_drivers_and_loads_the_validation_layer():
    variables = {name: value for name, value in os.environ.items() if name not in ("VK_DRIVER_FILES", "XDG_DATA_DIRS")}
    variables |= {"VK_ADD_DRIVER_FILES": os.environ["VKFARM_LAVAPIPE"], "VK_LOADER_DEBUG": "driver"}
    done = subprocess.run([sys.executable, "-c", LOAD], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert " /usr/share/vulkan/icd.d\n" in done.stderr
    assert " /etc/vulkan/icd.d\n" in done.stderr
