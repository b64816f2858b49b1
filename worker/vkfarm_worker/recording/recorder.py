"""Listens to one run of a program: to the layer through a socket, and to its output through a pseudo-terminal.

A terminal makes a program in any language print each line at once. Whenever the layer asks, the recorder first reads
all that has been printed, so each piece of work is known to lie between two lines.
"""

import json
import os
import selectors
import socket
import tempfile
import threading
import tty
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from vkfarm.errors import InputError
from vkfarm.model.device import Device
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.model import MAX_ROWS, RecordedRow, Recording
from vkfarm.recording.rows import recorded_rows
from vkfarm_worker.recording.collector import Collector, Tables, Wishes
from vkfarm_worker.recording.protocol import Conversation

LAYER_NAME = "VK_LAYER_VKFARM_recorder"
MAX_OUTPUT_BYTES = 15 << 20
MAX_PROCESSES = 256
_DRIVER_LISTS = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_LINGER_SECONDS = 5


class NothingRecordedError(InputError):
    """The program reached the layer, and dispatched nothing."""


class Recorder:
    def __init__(
        self, device: Device, layer: Path, tables: Tables, wishes: Wishes, echo: Callable[[bytes], None] | None = None
    ) -> None:
        self._device, self._layer, self._echo = device, layer, echo
        self._collector = Collector(tables, wishes)
        self._output = bytearray()
        self._output_lock = threading.Lock()
        self._conversations: dict[threading.Thread, socket.socket] = {}
        self._stopping = threading.Event()
        self._lines = 0
        self.fault = ""
        """Why the run cannot be recorded. Whoever runs the program may stop it once this is set."""

    def __enter__(self) -> Self:
        with ExitStack() as owner:
            # A socket's path has about a hundred bytes, which TMPDIR may not leave.
            self.folder = Path(owner.enter_context(tempfile.TemporaryDirectory(prefix="vkfarm-recorder-", dir="/tmp")))
            self._screen, self.terminal = os.openpty()
            owner.callback(os.close, self._screen)
            owner.callback(os.close, self.terminal)
            tty.setraw(self.terminal)
            os.set_blocking(self._screen, False)
            self._listener = owner.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(str(self.folder / "socket"))
            self._listener.listen()
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()
            self._resources = owner.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """The program has ended. What it sent last is still read, but a process that it left behind is cut off."""
        self._stopping.set()
        self._watcher.join()
        for thread, peer in self._conversations.items():
            thread.join(_LINGER_SECONDS)
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)
            thread.join()
        self._read_output()
        self._resources.close()

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the environment with the layer turned on."""
        description = {"name": LAYER_NAME, "type": "GLOBAL", "library_path": str(self._layer), "api_version": "1.4.0"}
        description |= {"implementation_version": "1", "description": "vkfarm's recorder"}
        (self.folder / "layers").mkdir(exist_ok=True)
        manifest = {"file_format_version": "1.2.0", "layer": description}
        (self.folder / "layers/recorder.json").write_text(json.dumps(manifest), encoding="utf-8")
        variables = {name: value for name, value in environment.items() if name not in _DRIVER_LISTS}

        def prepend(name: str, value: str) -> None:
            variables[name] = os.pathsep.join(filter(None, [value, variables.get(name)]))

        prepend("VK_INSTANCE_LAYERS", LAYER_NAME)
        prepend("VK_LAYER_PATH" if "VK_LAYER_PATH" in variables else "VK_ADD_LAYER_PATH", str(self.folder / "layers"))
        # Given either list of drivers, ncnn opens the driver itself, without the loader and so without layers.
        if drivers := next(filter(None, map(environment.get, _DRIVER_LISTS)), None):
            prepend("VK_ADD_DRIVER_FILES", drivers)
        return variables | {
            "VKFARM_RECORDER_SOCKET": str(self.folder / "socket"),
            "VKFARM_DEVICE_NAME": self._device.pool.name,
            "VKFARM_DEVICE_INDEX": "0",
            "GGML_VK_VISIBLE_DEVICES": "0",
            "GGML_VK_DEBUG_MARKERS": "1",
        }

    @property
    def memory_refused(self) -> bool:
        return self._collector.memory_refused.is_set()

    @property
    def output(self) -> str:
        return self._output.decode(errors="replace")

    def rows(self, format: str | None = None) -> list[RecordedRow]:
        """Return what was recorded, once the run is over. A run that never reached the layer is an error."""
        if self.fault:
            raise InputError(f"the program cannot be recorded: {self.fault}")
        if not self._conversations:
            raise InputError(
                "nothing was recorded: the program did not use Vulkan, or opened the driver without Vulkan's loader"
            )
        return recorded_rows(self._collector.trace, self.output, format)

    def _watch(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._screen, selectors.EVENT_READ, self._read_output)
            selector.register(self._listener, selectors.EVENT_READ, self._accept)
            while not self._stopping.is_set():
                for key, _ in selector.select(0.05):
                    key.data()

    def _accept(self) -> None:
        peer, _ = self._listener.accept()
        if sum(thread.is_alive() for thread in self._conversations) >= MAX_PROCESSES:
            self.fault = f"more than the limit of {MAX_PROCESSES} processes use Vulkan at once"
            peer.close()
            return
        thread = threading.Thread(target=self._converse, args=(peer,), daemon=True)
        self._conversations[thread] = peer
        thread.start()

    def _converse(self, peer: socket.socket) -> None:
        try:
            with peer:
                Conversation(peer, self._collector, self._device, self._read_output).serve()
        except (InputError, OSError) as error:
            self.fault = self.fault or str(error)

    def _read_output(self) -> int:
        """Read all that the program has printed so far, and return the number of its lines."""
        with self._output_lock, suppress(BlockingIOError):
            while not self.fault and (chunk := os.read(self._screen, 1 << 16)):
                self._output += chunk
                self._lines += chunk.count(b"\n")
                if self._echo:
                    self._echo(chunk)
                if len(self._output) > MAX_OUTPUT_BYTES:
                    self.fault = f"its output passes the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
        if self.fault:
            self._stopping.wait(0.05)
        return self._lines


def finish(tables: Tables, device: Device, command: Sequence[str], rows: Sequence[RecordedRow]) -> RecordingFile:
    """Write the index, unless the recording would be empty or too large."""
    if not any(row.steps or row.fault for row in rows):
        raise NothingRecordedError(f"nothing was recorded: the program dispatched nothing on {device.pool.label}")
    if len(rows) > MAX_ROWS:
        raise InputError(f"the program prints more than the limit of {MAX_ROWS:,} rows")
    recording = Recording(
        pool=device.pool,
        command=tuple(command),
        settings=tuple(tables.settings),
        modules=tables.modules,
        rows=tuple(rows),
    )
    return tables.writer.finish(recording)
