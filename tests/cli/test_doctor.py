import os
import socket
import subprocess
import sys

from vkfarm_cli.doctor.checks import cards_without_driver


def doctor(**variables):
    command = [sys.executable, "-m", "vkfarm_cli", "doctor"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_it_lists_devices_and_goes_on_past_each_fault(tmp_path, postgres_url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{closed.getsockname()[1]}"
        done = doctor(
            VKFARM_GLSLC=str(tmp_path / "absent"),
            VKFARM_DATABASE_URL=postgres_url,
            VKFARM_REDIS_URL=f"redis://:hunter2@{where}",
            VKFARM_URL=f"http://{where}",
            VKFARM_TOKEN="hunter2",
            VKFARM_CACHE=str(tmp_path / "cache"),
            VKFARM_REDIS_SERVER="",
        )
    assert done.returncode == 3
    assert "[software]: Mesa, lavapipe" in done.stdout
    assert "fault  VKFARM_GLSLC names" in done.stdout
    assert "Run `vkfarm setup redis`" in done.stdout
    assert "ok     Postgres: the server in VKFARM_DATABASE_URL answers" in done.stdout
    assert "correct VKFARM_REDIS_URL" in done.stdout
    assert f"fault  http://{where}" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert not (tmp_path / "cache").exists()


def test_a_card_that_vulkan_does_not_show_is_pointed_out(tmp_path):
    bus = {"01": ("0x030200", "0x10de"), "02": ("0x030000", "0x1002"), "03": ("0x020000", "0x8086")}
    for slot, (kind, vendor) in bus.items():
        (tmp_path / slot).mkdir()
        (tmp_path / slot / "class").write_text(f"{kind}\n")
        (tmp_path / slot / "vendor").write_text(f"{vendor}\n")
    [finding] = cards_without_driver({"NVIDIA"}, tmp_path)
    assert finding.text == "The AMD card at 02 is not a Vulkan device."
    assert "mesa-vulkan-drivers" in finding.fix
