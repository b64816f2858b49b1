"""The processes of one job leave the pipelines that they compile in a folder, so that each is compiled once.

A driver's own cache does not do this. NVIDIA's gives each of several processes a file that the others never read.
"""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vkfarm.model.device import Device
from vkfarm.settings import Settings


class SharedPipelines:
    """This holds the data of Vulkan's pipeline caches, by name. What cannot be read or written is compiled again."""

    def __init__(self, device: Device) -> None:
        self._folder = Settings.read().cache / "pipelines" / device.key

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Keep what any process writes until the block ends. The caller holds `device_lock`."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True)
        try:
            yield
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def read(self, name: str) -> bytes:
        """Return the data, or nothing. zlib's checksum keeps a file that was half written from the driver."""
        try:
            return zlib.decompress((self._folder / name).read_bytes())
        except (OSError, zlib.error):
            return b""

    def write(self, name: str, data: bytes) -> None:
        with suppress(OSError):
            (self._folder / name).write_bytes(zlib.compress(data, 0))
