"""This module starts, watches and replaces the parent's measuring children."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeVar

from vkfarm.model.device import Device
from vkfarm.settings import Settings
from vkfarm_worker.devices import remembered
from vkfarm_worker.devices.environment import measuring_environment
from vkfarm_worker.devices.locks import is_taken
from vkfarm_worker.processes.launching import Child, Tick, launch
from vkfarm_worker.runners.shader.messages import (
    CheckRequest,
    ChildFault,
    ChildFaultError,
    ChildRequest,
    Done,
    SampleRequest,
    WarmUpRequest,
    decode,
    encode,
)
from vkfarm_worker.runners.shader.parent.resets import DisplayResets
from vkfarm_worker.runners.shader.progress import ChildProgress, ChildStep

CHILD = "vkfarm_worker.runners.shader.child.main"
HOST_LIMIT = 600.0
"""A step off the device, such as starting, making inputs or computing a reference, may take this many seconds."""
WATCH_EVERY = 0.25
LOG_TAIL = 2000
CHECKS_PER_CHILD = 400
"""After this many checks the child is replaced, with whatever its driver has leaked or cached."""

ReplyT = TypeVar("ReplyT")


class ChildProcess:
    """This is the parent's handle on one child. Any fault ends the child, and is raised as a `ChildFaultError`."""

    def __init__(self, device: Device, time_limit: float, tick: Tick = lambda: None, *, profiled: bool = False) -> None:
        self._time_limit, self._profiled, self._tick = time_limit, profiled, tick
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._logged = 0
        descriptor, name = tempfile.mkstemp(prefix="vkfarm-progress-")
        os.close(descriptor)
        self._progress_file = Path(name)
        self._progress = ChildProgress(self._progress_file)
        self._progress.on_host("starting")
        started: SimpleQueue[Child | OSError] = SimpleQueue()
        arguments = measuring_environment(device, profiled=profiled), started
        threading.Thread(target=self._run, args=arguments, daemon=True).start()
        if isinstance(process := started.get(), OSError):
            self._discard_files()
            raise ChildFaultError(ChildFault(kind="unusable", text=f"the measuring process could not start: {process}"))
        self._process = process
        try:
            self._exchange(device.model_dump_json().encode() + b"\n", Done)
        except ChildFaultError as error:
            text = f"the device could not be opened: {error.fault.text}"
            raise ChildFaultError(ChildFault(kind="unusable", text=text, log=error.fault.log)) from None
        with suppress(OSError):  # Windows keeps a mapped file until `stop`.
            self._progress_file.unlink()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None and not self._log.closed

    def ask(self, request: ChildRequest, reply_type: type[ReplyT]) -> ReplyT:
        self._logged = os.fstat(self._log.fileno()).st_size
        return self._exchange(encode(request), reply_type)

    def finish(self) -> None:
        """Let the child exit by itself, so that a profiler inside it can write its capture."""
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(HOST_LIMIT)

    def stop(self) -> None:
        self._kill()
        self._discard_files()

    def dismiss(self) -> None:
        """Stop an idle child. It has no work on the device, so nobody need wait while its driver tidies up."""
        self._kill(patience=0)
        self._discard_files()

    def _run(self, environment: dict[str, str], started: "SimpleQueue[Child | OSError]") -> None:
        """Start the child and pass on its replies.

        Linux kills it when the thread that started it ends, so this thread outlives it.
        """
        try:
            process = launch(CHILD, [str(self._progress_file)], environment, self._log, afresh=self._profiled)
        except OSError as error:
            started.put(error)
            return
        started.put(process)
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                self._lines.put(line)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        self._lines.put(b"")

    def _exchange(self, line: bytes, reply_type: type[ReplyT]) -> ReplyT:
        assert self._process.stdin
        try:
            with suppress(OSError):  # It is dead, and `_reply` says how.
                self._process.stdin.write(line)
                self._process.stdin.flush()
            reply = self._reply()
            if isinstance(reply, reply_type):
                return reply
            assert isinstance(reply, ChildFault)
            self._kill()
            raise ChildFaultError(reply.model_copy(update={"log": self._log_tail(), "arm": self._progress.step().arm}))
        except BaseException:
            self.stop()
            raise

    def _reply(self) -> object:
        step, since = self._progress.step(), time.monotonic()
        while True:
            self._tick()
            with suppress(Empty):
                line = self._lines.get(timeout=WATCH_EVERY)
                return decode(line) if line.endswith(b"\n") else self._crash()
            if (now := self._progress.step()) != step:
                step, since = now, time.monotonic()
            elif time.monotonic() - since > (self._time_limit if step.on_device else HOST_LIMIT):
                return self._overrun(step)

    def _overrun(self, step: ChildStep) -> ChildFault:
        if step.on_device:
            return ChildFault(
                kind="hang", text=f"hang: {step.name} did not end within the time limit of {self._time_limit:g} s"
            )
        return ChildFault(kind="invalid", text=f"{step.name} did not end within {HOST_LIMIT:g} s")

    def _crash(self) -> ChildFault:
        status = self._process.poll()
        names = {-member.value: member.name for member in signal.Signals}
        cause = names.get(status or 0, f"exit status {status}")
        return ChildFault(
            kind="crash", text=f"the measuring process crashed ({cause}) while {self._progress.step().name}"
        )

    def _log_tail(self) -> str:
        self._log.seek(max(self._logged, self._log.seek(0, os.SEEK_END) - LOG_TAIL))
        return self._log.read().decode(errors="replace").replace("\0", "").strip()

    def _kill(self, patience: float = 10) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # A hung driver can hold even a killed process.
            self._process.wait(patience)
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()

    def _discard_files(self) -> None:
        self._log.close()
        self._progress.close()
        with suppress(OSError):
            self._progress_file.unlink()


class ChildSupervisor:
    """This keeps one child running for a device, and starts another when it has ended or is retired."""

    def __init__(self, device: Device, tick: Tick = lambda: None) -> None:
        self.device, self._time_limit, self._tick = device, Settings.read().time_limit, tick
        self._resets = DisplayResets(device)
        self._child: ChildProcess | None = None
        self._standbys: list[Future[ChildProcess]] = []
        self._checks = 0
        self._unusable: ChildFaultError | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.alive

    def ask(self, request: ChildRequest, reply_type: type[ReplyT]) -> ReplyT:
        """Return the child's reply, or raise a `ChildFaultError`, after which the next request gets a fresh child."""
        with self._resets.guarding(request.plans if isinstance(request, CheckRequest | SampleRequest) else ()):
            if not (self._child and self.running):
                self.retire()
                self._child = self._started()
            if isinstance(request, SampleRequest):
                wait(self._standbys)  # Their start must not disturb the times.
            self._checks += isinstance(request, CheckRequest)
            return self._child.ask(request, reply_type)

    def stand_by(self, count: int) -> None:
        """Start the next children now. Each loads the driver, and gives the device no work till asked.

        They start in turn, since a driver would make the first wait for the others.
        """
        is_free = not is_taken(self.device)  # Even a new logical device might disturb another's times.

        def start(standby: Future[ChildProcess], earlier: list[Future[ChildProcess]]) -> None:
            wait(earlier)
            if not standby.set_running_or_notify_cancel():
                return
            try:
                child = self._new_child()
                if is_free:
                    child.ask(WarmUpRequest(), Done)
                standby.set_result(child)
            except Exception as error:
                standby.set_exception(error)

        while len(self._standbys) < count:
            self._standbys.append(Future())
            threading.Thread(target=start, args=(self._standbys[-1], self._standbys[:-1]), daemon=True).start()

    def close(self) -> None:
        self.retire()
        while self._standbys:
            if not (standby := self._standbys.pop()).cancel():
                with suppress(ChildFaultError):
                    standby.result().dismiss()

    def retire(self) -> None:
        if self._child:
            self._child.dismiss()
        self._child, self._checks = None, 0

    def retire_if_old(self) -> None:
        if self._checks >= CHECKS_PER_CHILD:
            self.retire()

    def retry_device(self) -> None:
        """Let the next request try again to open a device that could not be opened."""
        self._unusable = None

    def _new_child(self) -> ChildProcess:
        return ChildProcess(self.device, self._time_limit, self._tick)

    def _started(self) -> ChildProcess:
        if self._unusable:
            raise ChildFaultError(self._unusable.fault)
        try:
            child = self._standbys.pop(0).result() if self._standbys else self._new_child()
            if child.alive:
                return child
            child.stop()
        except ChildFaultError:
            pass  # A driver may need a moment after a lost device.
        try:
            return self._new_child()
        except ChildFaultError as error:
            self._unusable = error
            remembered.forget()
            raise
