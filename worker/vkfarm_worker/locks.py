"""One user at a time for each physical device of a host."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from vkfarm.device import Device
from vkfarm.errors import UnavailableError
from vkfarm.settings import Variables


class LockSettings(Variables):
    locks: Path = (
        platformdirs.site_data_path("vkfarm-locks", False) if sys.platform == "win32" else Path("/tmp/vkfarm-locks")
    )
    """The default is the same for every user, whatever their TMPDIR or VKFARM_HOME."""


@contextmanager
def device_lock(device: Device) -> Iterator[None]:
    """Wait for the device and hold it. The system releases it if the holder dies."""
    with _held(device, "lock"):
        with busy_lock(device):
            pass  # A dead holder's child has now left the device too.
        yield


@contextmanager
def busy_lock(device: Device) -> Iterator[None]:
    """Held by a measuring child while it works."""
    with _held(device, "busy"):
        yield


@contextmanager
def _held(device: Device, suffix: str) -> Iterator[None]:
    folder = LockSettings.read().locks
    name = re.sub(r"[^\w.-]", "-", device.slot)
    with ExitStack() as stack:
        try:
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                folder.chmod(0o777)  # Not sticky: Linux would then refuse to open another user's lock file.
            stack.enter_context(FileLock(folder / f"{name}.{suffix}", mode=0o666))
        except OSError as error:
            raise UnavailableError(f"cannot lock the device in {folder} (VKFARM_LOCKS): {error}") from None
        yield
