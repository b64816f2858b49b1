"""The recorder's end of the conversation with the layer in one process. The C++ sources describe the other end."""

import itertools
import json
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vkfarm.errors import InputError
from vkfarm.model.device import Device
from vkfarm.recording.file import CHUNK_BYTES, MAX_MODULE_BYTES
from vkfarm.recording.model import MAX_PIECES, Blob, DeviceSettings, RecordedPipeline, ResourceUse, SavedRange, Step
from vkfarm.recording.reflection import FLOAT_TYPES, Reflection, reflect
from vkfarm.recording.rows import Submission
from vkfarm.recording.texel_formats import TEXEL_FORMATS
from vkfarm_worker.engines.identity import driver_name
from vkfarm_worker.recording.collector import MAX_DISTINCT_STEPS, Collector, LayerReply
from vkfarm_worker.recording.warm_ups import SeenRun

MAX_MESSAGE_BYTES = 256 << 20
_COMPILING_FLAGS = 0x1 | 1 << 43
"""Of a pipeline's flags, only those that turn optimisation off and 64-bit indexing on bear on its code."""
_MAX_PARAMETER_BYTES = 1 << 20
_NOT_WRITTEN = ("uniform_buffer", "uniform_texel_buffer", "sampled_image", "combined_image_sampler", "indirect")

Message = dict[str, Any]
_conversations = itertools.count(1)


class _Pipeline(NamedTuple):
    recorded: RecordedPipeline | None
    reflection: Reflection
    name: str


class _Definition(NamedTuple):
    """A step as the layer described it, before its parameters and its queue are known."""

    step: Step
    device: int
    ranges: list[tuple[int, bool]]
    """The uses to save, each with whether the dispatch may write to it."""
    floats: set[int]
    """Those of them that hold floats."""

    @property
    def size(self) -> int:
        return sum(self.step.uses[use].byte_count * (1 + writable) for use, writable in self.ranges)


class Conversation:
    def __init__(self, peer: socket.socket, collector: Collector, device: Device, line: Callable[[], int]) -> None:
        self._peer, self._incoming = peer, peer.makefile("rb")
        self._collector, self._device, self._line = collector, device, line
        self._memory_base = next(_conversations) << 40
        self._devices: dict[int, DeviceSettings] = {}
        self._pipelines: dict[int, _Pipeline] = {}
        self._steps: dict[int, _Definition] = {}
        self._indices: dict[tuple[int, int, str], int] = {}

    def serve(self) -> None:
        """Answer until the process ends. One that dies in the middle of a message has only ended early."""
        handlers: dict[str, Callable[[Message], Sequence[int] | None]] = {
            "line": lambda _: [self._line()],
            "hide": lambda message: [not self._is_recorded(message["physical"])],
            "memory_refused": lambda _: self._collector.memory_refused.set(),
            "device": self._add_device,
            "pipeline": self._add_pipeline,
            "step": self._add_step,
            "dispatch": self._decide,
            "offer": self._take_contents,
            "submission": self._submit,
        }
        try:
            with self._incoming:
                while True:
                    message = self._receive()
                    if (answer := handlers[message["event"]](message)) is not None:
                        self._answer(answer)
        except (EOFError, ConnectionError):
            return
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"the layer sent what cannot be understood: {str(error)[:200]}") from None

    def _receive(self) -> Message:
        line = self._incoming.readline(MAX_MESSAGE_BYTES)
        if len(line) == MAX_MESSAGE_BYTES:
            raise InputError(f"one submission passes the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
        if not line.endswith(b"\n"):
            raise EOFError
        message: Message = json.loads(line.decode(errors="replace"))
        return message

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size > 0:
            if not (chunk := self._incoming.read(min(size, CHUNK_BYTES))):
                raise EOFError
            size -= len(chunk)
            yield chunk

    def _answer(self, numbers: Sequence[int]) -> None:
        self._peer.sendall(f"{' '.join(str(int(number)) for number in numbers)}\n".encode())

    def _is_recorded(self, physical: Message) -> bool:
        """A program that declares Vulkan 1.0 cannot ask for the driver or the bus, and goes by the name alone."""
        pool, slot = self._device.pool, self._device.slot
        driver = driver_name(physical["driver_id"], physical["driver_version"], physical["driver_info"])
        bus = "{:04x}:{:02x}:{:02x}.{:x}".format(*physical["bus"]) if "bus" in physical and ":" in slot else slot
        return physical["name"] == pool.name and bus == slot and (not physical["driver_id"] or driver == pool.driver)

    def _add_device(self, message: Message) -> None:
        if not self._is_recorded(message["physical"]):
            raise InputError(f"it opened {message['physical']['name'][:200]}, and not {self._device.pool.label}")
        self._devices[message["serial"]] = DeviceSettings(
            api_version=(message["api_version"] >> 22 & 0x7F, message["api_version"] >> 12 & 0x3FF),
            features=tuple(sorted(map(tuple, message["features"]))),
            extensions=tuple(sorted(message["extensions"])),
        )

    def _add_pipeline(self, message: Message) -> list[int]:
        if message["size"] > MAX_MODULE_BYTES:
            raise InputError(f"one of its modules passes the limit of {MAX_MODULE_BYTES >> 20} MiB")
        code, fields = b"".join(self._chunks(message["size"])), message["description"]
        reflection, recorded = reflect(code, fields["entry"]), None
        if reflection.readable:
            fields["constants"] = sorted(item for item in fields["constants"] if item[0] in reflection.constants)
            fields["flags"] &= _COMPILING_FLAGS
            recorded = RecordedPipeline(module=self._collector.tables.add_module(code), **fields)
        entry = fields["entry"] if fields["entry"] != "main" else ""
        self._pipelines[message["serial"]] = _Pipeline(recorded, reflection, message["name"] or entry)
        offsets = reflection.address_offsets
        return [reflection.push_size, len(offsets), *offsets, *itertools.chain(*sorted(reflection.bindings))]

    def _add_step(self, message: Message) -> None:
        if len(self._steps) >= MAX_DISTINCT_STEPS:
            raise InputError(f"its work has more than the limit of {MAX_DISTINCT_STEPS:,} distinct steps")
        fields = message["step"]
        pipeline = self._pipelines.get(fields.pop("pipeline", 0), _Pipeline(None, Reflection(), ""))
        uses = [ResourceUse(**use | {"memory": self._memory_base + use.get("memory", 0)}) for use in fields["uses"]]
        push = pipeline.reflection.without_padding(bytes.fromhex(fields.get("push", "")))
        for use in uses:
            if use.role == "address":
                push[use.binding : use.binding + 8] = bytes(8)
        fields |= {"pipeline": pipeline.recorded, "uses": uses, "push": push.hex()}
        fields["label"] = (fields["label"] or pipeline.name)[:200]
        fields["fault"] = fields["fault"] or (
            _fault(pipeline.reflection, uses) if fields["command"] == "dispatch" else ""
        )
        step = Step(**fields)
        ranges = _ranges(step, pipeline.reflection) if step.is_dispatch and not step.fault else []
        floats = {index for index, _ in ranges if _holds_floats(pipeline.reflection, step.uses[index])}
        self._steps[message["serial"]] = _Definition(step, message["device"], ranges, floats)

    def _decide(self, message: Message) -> list[int]:
        definition = self._steps[message["step"]]
        answer = self._collector.wants_copy(definition.step, message["line"], definition.size)
        ranges = [(use, definition.step.uses[use].byte_count, writable) for use, writable in definition.ranges]
        return [answer, *itertools.chain(*ranges)] if answer is LayerReply.WANTED else [answer]

    def _take_contents(self, message: Message) -> None:
        definition, line = self._steps[message["step"]], int(message["line"])
        step = _with_parameters(definition.step, message["parameters"])
        run = SeenRun(set(message["zeros"]), set(message["changed"]), definition.floats)
        wanted = not step.fault and self._collector.wants_contents(step, line, definition.size, run)
        self._answer([wanted])
        if wanted:
            saved = []
            for use, _ in definition.ranges:
                before = self._take_range(step.uses[use].byte_count)
                after = self._take_range(before.size) if use in run.changed else None
                saved.append(SavedRange(use=use, before=before, after=after, was_zero=use in run.zeros))
            self._collector.keep(step.model_copy(update={"saved": tuple(saved)}), line, run)

    def _take_range(self, size: int) -> Blob:
        message = self._receive()
        pieces = []
        for _ in range(min(message["pieces"], MAX_PIECES)):
            piece = self._receive()
            if not 0 < (stored := int(piece["stored"])) <= (length := int(piece["size"])) <= size:
                raise ValueError("a piece of the wrong size")
            pieces.append(self._collector.tables.writer.append(length, stored, self._chunks(stored)))
            size -= length
        if size:
            raise ValueError("a range of the wrong size")
        return Blob(pieces=tuple(pieces))

    def _submit(self, message: Message) -> None:
        serials, barriers = np.divmod(np.array(message["steps"], np.int64).reshape(-1), 2)
        family, parameters = message["family"], dict(message["parameters"])
        plain = np.ones(len(serials), bool)
        plain[list(parameters)] = False
        distinct, places = np.unique(serials[plain], return_inverse=True)
        indices = np.empty_like(serials)
        indices[plain] = np.array([self._index(serial, family, "") for serial in distinct.tolist()], np.int64)[places]
        for place, digits in parameters.items():
            indices[place] = self._index(int(serials[place]), family, digits)
        self._collector.submit(Submission(int(message["line"]), 2 * indices + barriers, int(message["thread"])))

    def _index(self, serial: int, family: int, parameters: str) -> int:
        if (key := (serial, family, parameters)) not in self._indices:
            definition = self._steps[serial]
            settings = DeviceSettings(**dict(self._devices[definition.device]) | {"queue_family": family})
            update = {"settings": self._collector.tables.add_settings(settings)}
            step = _with_parameters(definition.step, parameters).model_copy(update=update)
            self._indices[key] = self._collector.index(step)
        return self._indices[key]


def _with_parameters(step: Step, digits: str) -> Step:
    if step.fault or not any(use.is_parameter for use in step.uses):
        return step
    if len(digits) != 2 * sum(use.size for use in step.uses if use.is_parameter):
        return step.model_copy(update={"fault": "there was no room to copy its uniforms"})
    return step.model_copy(update={"parameters": bytes.fromhex(digits).hex()})


def _fault(reflection: Reflection, uses: Sequence[ResourceUse]) -> str:
    if not reflection.readable:
        return "its module cannot be read as SPIR-V"
    if unknown := [use.format for use in uses if use.format and use.format not in TEXEL_FORMATS]:
        return f"it binds texels of Vulkan's format {unknown[0]}, which is not recorded"
    if sum(use.size for use in uses if use.is_parameter) > _MAX_PARAMETER_BYTES:
        return f"its uniforms pass the limit of {_MAX_PARAMETER_BYTES >> 20} MiB"
    if any(not use.byte_count and use.role != "sampler" for use in uses):
        return "it binds an empty range"
    if reflection.uses_addresses and not any(use.role == "address" for use in uses):
        return "it follows buffer addresses that are not in its push constants"
    return ""


def _holds_floats(reflection: Reflection, use: ResourceUse) -> bool:
    variable = reflection.bindings.get((use.set, use.binding)) if use.role == "storage_buffer" else None
    return variable is not None and variable.scalar in FLOAT_TYPES


def _ranges(step: Step, reflection: Reflection) -> list[tuple[int, bool]]:
    """Return the uses that no other contains, since unused bindings often repeat another's range."""

    def is_writable(use: ResourceUse) -> bool:
        return use.role == "address" or (use.role not in _NOT_WRITTEN and reflection.bindings[use.set, use.binding][0])

    uses = {index: use for index, use in enumerate(step.uses) if use.byte_count}
    outer: list[int] = []
    for index in sorted(uses, key=lambda index: -uses[index].byte_count):
        if not any(uses[kept].contains(uses[index]) for kept in outer):
            outer.append(index)
    return [(i, any(is_writable(use) for use in uses.values() if use.overlaps(uses[i]))) for i in sorted(outer)]
