"""The child writes its current step to shared memory, so that reporting it wakes nobody while a kernel is timed."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

_LAYOUT = struct.Struct("<QI?64p")


@dataclass(frozen=True)
class ChildStep:
    number: int
    arm: int
    on_device: bool
    name: str


class ChildProgress:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            if not path.stat().st_size:
                file.write(bytes(_LAYOUT.size))  # On a full disk, a mere hole would be a SIGBUS at the first step.
                file.flush()
            self._memory = mmap.mmap(file.fileno(), _LAYOUT.size)
        self._number = 0

    def on_device(self, name: str, arm: int = 0) -> None:
        self._begin(name, arm, True)

    def on_host(self, name: str, arm: int = 0) -> None:
        self._begin(name, arm, False)

    def step(self) -> ChildStep:
        number, arm, on_device, name = _LAYOUT.unpack(self._memory[:])
        return ChildStep(number, arm, on_device, name.decode(errors="replace"))

    def close(self) -> None:
        self._memory.close()

    def _begin(self, name: str, arm: int, on_device: bool) -> None:
        self._number += 1
        self._memory[:] = _LAYOUT.pack(self._number, arm, on_device, name.encode())
