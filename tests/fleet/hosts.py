"""Test machines are network namespaces joined by a cable, with a small disk. Nothing in them can reach outside."""

import ctypes
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

CLONE_NEWNET = 0x40000000
SERVER, GUEST = "192.0.2.1", "192.0.2.2"


def may_isolate():
    tools = all(map(shutil.which, ("ip", "unshare", "nsenter", "mount")))
    return tools and subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0


class Host:
    def __init__(self, pid):
        self.pid = pid

    def run(self, *command):
        with self.entered():
            subprocess.run(list(map(str, command)), check=True)

    @contextmanager
    def entered(self):
        """Put the sockets and processes that this thread makes within the block on this host."""
        with Path("/proc/thread-self/ns/net").open() as before, Path(f"/proc/{self.pid}/ns/net").open() as there:
            _enter(there)
            try:
                yield
            finally:
                _enter(before)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


@contextmanager
def host(*more):
    """Yield a host. It lasts as long as its `cat` has input, so a killed test leaves nothing."""
    command = ["unshare", "--net", *more, "sh", "-c", "ip link set lo up && echo ready && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Host(holder.pid)


def connect(server, guest):
    server.run("ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", guest.pid)
    for host, address in ((server, SERVER), (guest, GUEST)):
        host.run("ip", "address", "add", f"{address}/30", "dev", "cable")
        host.run("ip", "link", "set", "cable", "up")


@contextmanager
def cut_off(server):
    """The server's answers vanish, and the guest's own link looks fine."""
    server.run("ip", "route", "add", "blackhole", GUEST)
    try:
        yield
    finally:
        server.run("ip", "route", "del", "blackhole", GUEST)


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    assert os.path.ismount(disk)
    ballast = disk / "ballast"
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while file.write(bytes(1 << 20)):
            pass
    try:
        assert shutil.disk_usage(disk).free < 1 << 20
        yield
    finally:
        ballast.unlink()
