"""These file locks give each physical device one user at a time, and none while a harness is built.

SLOT.lock    whose turn it is on a device
SLOT.quiet   its holder may be measuring, so builds must wait
SLOT.busy    a child is at work on the device
host.gate    held throughout a build, and by others only while they take their SLOT.quiet

They are taken in the order SLOT.lock, host.gate, SLOT.quiet, SLOT.busy. To avoid a deadlock, a process releases its
SLOT.quiet before it waits for host.gate.
"""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from vkfarm.errors import UnavailableError
from vkfarm.model.device import Device
from vkfarm.settings import Variables

GATE = "host.gate"


class LockSettings(Variables):
    locks: Path = (
        platformdirs.site_data_path("vkfarm-locks", False) if sys.platform == "win32" else Path("/tmp/vkfarm-locks")
    )
    """A host's users of a GPU take turns in this folder, whatever their `TMPDIR` or `VKFARM_HOME`."""


class _Turn(threading.local):
    quiet: ExitStack | None = None
    """This holds SLOT.quiet for this thread's `device_lock`."""


_turn = _Turn()


@contextmanager
def device_lock(device: Device) -> Iterator[None]:
    """Wait for the device and hold it. The system releases it if the holder dies."""
    with _held(_name(device, "lock")), ExitStack() as quiet:
        with _held(GATE):
            quiet.enter_context(_held(_name(device, "quiet")))
        with busy_lock(device):
            pass  # A dead holder's child has now left the device too.
        _turn.quiet = quiet
        try:
            yield
        finally:
            _turn.quiet = None


def is_taken(device: Device) -> bool:
    """Return whether `device_lock` would have to wait just now."""
    try:
        with _held(_name(device, "lock"), wait=False):
            return False
    except UnavailableError as error:
        return isinstance(error.__context__, TimeoutError | BlockingIOError)


@contextmanager
def host_lock(device: Device) -> Iterator[None]:
    """Wait until no device of the host measures, and keep them all idle. The caller holds this `device_lock`."""
    quiet = _turn.quiet
    assert quiet is not None, "host_lock needs device_lock"
    quiet.close()  # Otherwise two that want to build would wait for each other.
    with _held(GATE):
        folder = LockSettings.read().locks
        try:
            for path in (*folder.glob("*.quiet"), *folder.glob("*.busy")):
                with _held(path.name):
                    pass  # It cannot be taken again without the gate.
            yield
        finally:
            quiet.enter_context(_held(_name(device, "quiet")))


@contextmanager
def busy_lock(device: Device, *, shared: bool = False) -> Iterator[None]:
    """Mark the device as busy. A measuring child holds this while it works, and may share it for untimed work."""
    with _held(_name(device, "busy"), shared=shared):
        yield


def _name(device: Device, suffix: str) -> str:
    return re.sub(r"[^\w.-]", "-", f"{device.slot}.{suffix}")


@contextmanager
def _held(name: str, *, wait: bool = True, shared: bool = False) -> Iterator[None]:
    folder = LockSettings.read().locks
    with ExitStack() as stack:
        try:
            if not folder.is_dir():
                with suppress(FileExistsError):
                    folder.mkdir(parents=True)
                    folder.chmod(0o777)  # Not sticky: Linux would then refuse to open another user's lock file.
            _take(stack, folder / name, wait, shared)
        except OSError as error:
            raise UnavailableError(f"cannot lock the device in {folder} (VKFARM_LOCKS): {error}") from None
        yield


if sys.platform == "win32":
    from filelock import FileLock

    def _take(stack: ExitStack, path: Path, wait: bool, shared: bool) -> None:
        """Take the lock, which is never shared here."""
        stack.enter_context(FileLock(path, timeout=-1 if wait else 0))

else:
    import fcntl

    def _take(stack: ExitStack, path: Path, wait: bool, shared: bool) -> None:
        """Take the lock with a blocking call, since a waiter that polled would starve beside a busy worker."""
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        stack.callback(os.close, descriptor)
        with suppress(PermissionError):  # Another user made it.
            os.fchmod(descriptor, 0o666)
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
