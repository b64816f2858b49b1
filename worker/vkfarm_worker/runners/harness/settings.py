"""These settings say what a worker allows harnesses. Neither the farm nor a commit can set them."""

from pathlib import Path

from pydantic import Field, field_validator

from vkfarm.settings import RECORDING_GIB, Settings, Variables
from vkfarm.util.units import GIB


class HarnessSettings(Variables):
    allow_harnesses: bool = False
    """With 1, this worker runs harnesses, provided that the sandbox works."""
    harness_data: str = ""
    """Harnesses may ask for these host folders: `NAME=FOLDER`, separated by commas."""
    harness_memory_gib: float = Field(default=16, gt=0, le=2**20)
    """One command may use this much memory, and `/tmp` and `/dev/shm` a quarter more each."""
    build_gib: float = Field(default=10, gt=0, le=2**20)
    """One build may use this much disk."""
    recording_gib: float = Field(default=RECORDING_GIB, gt=0, le=2**20)
    """The contents that one side records at a time may use this much disk."""
    builds_gib: float = Field(default=20, gt=0, le=2**20)
    """All kept builds, recordings and caches may use this much disk. Those used longest ago go first."""
    builds: Path = Field(default_factory=lambda: Settings.read().cache / "builds")
    """Builds are kept here. By default, `builds` in the cache."""

    @field_validator("harness_data")
    @classmethod
    def _readable(cls, text: str) -> str:
        _folders(text)
        return text

    @property
    def data(self) -> dict[str, Path]:
        return _folders(self.harness_data)

    @property
    def kept(self) -> Path:
        """Return the folder for builds, which holds nothing else and which no other user may enter."""
        return self.builds.absolute() / "harnesses"

    @property
    def memory(self) -> int:
        return int(self.harness_memory_gib * GIB)

    @property
    def disk(self) -> int:
        return int(self.build_gib * GIB)

    @property
    def recording(self) -> int:
        return int(self.recording_gib * GIB)


def _folders(text: str) -> dict[str, Path]:
    pairs = [entry.partition("=") for entry in text.split(",") if entry.strip()]
    folders = {name.strip(): Path(folder.strip()).expanduser() for name, _, folder in pairs}
    if not all(name and folder.is_absolute() for name, folder in folders.items()):
        raise ValueError("write NAME=FOLDER with an absolute path, such as models=/srv/models")
    return folders
