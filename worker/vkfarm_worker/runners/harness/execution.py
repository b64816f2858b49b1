"""This module runs one command in a sandbox, within its limits, and leaves nothing that the command started."""

import json
import math
import os
import re
import selectors
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from vkfarm.util.units import KIB, MIB, in_units
from vkfarm_worker.processes.launching import Tick
from vkfarm_worker.runners.harness import disk
from vkfarm_worker.runners.harness.sandbox import TASKS, Sandbox, SandboxError

OUTPUT_BYTES = 15 * MIB
LOG_CHARACTERS = 4000
LOOK_EVERY = 0.5
DISK_EVERY = 5.0
_USE = re.compile(r"^(RssAnon|RssShmem|Threads):\s*(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class CommandOutcome:
    status: int
    out: str = ""
    err: str = ""
    exceeded: str = ""
    """This names the limit for which the command was stopped, if any."""

    @property
    def fault(self) -> str:
        """Return how the command failed, or an empty string if it succeeded."""
        if self.exceeded:
            return f"passed its limit of {self.exceeded}"
        if 128 < self.status <= 192:
            return f"crashed with signal {self.status - 128}"
        return f"ended with status {self.status}" if self.status else ""

    @property
    def log(self) -> str:
        """Return the end of the command's output."""
        return "\n".join(filter(None, (text.strip()[-LOG_CHARACTERS // 2 :] for text in (self.out, self.err))))


def execute(
    sandbox: Sandbox, command: str, seconds: float, tick: Tick = lambda: None, terminal: int | None = None
) -> CommandOutcome:
    """Run the command. Given a terminal, it prints all its output there, and the outcome holds none."""
    command = command if terminal is None else f"exec 2>&1\n{command}"
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as status:
        try:
            # The sandbox can read the environment of bubblewrap's own process, so that has none.
            process = subprocess.Popen(
                sandbox.arguments(command, writer),
                env={},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if terminal is None else terminal,
                stderr=subprocess.PIPE,
                pass_fds=[writer],
            )
        finally:
            os.close(writer)
        with process:
            first = None
            try:
                first = _first_process(status)
                out, err, exceeded = _follow(process, _Watch(sandbox, first, seconds, tick))
            finally:
                _end(process, first)
        if not exceeded and b"exit-code" not in status.read():
            raise SandboxError(err.strip()[-300:] or "bubblewrap ended before the command did")
    return CommandOutcome(process.returncode, out, err, exceeded)


def _first_process(status: IO[bytes]) -> psutil.Process | None:
    """Return the sandbox's process 1, with which the kernel ends all the others, or None if it is not running."""
    with suppress(psutil.NoSuchProcess):
        if line := status.readline():
            return psutil.Process(json.loads(line)["child-pid"])
    return None


def _end(process: "subprocess.Popen[bytes]", first: psutil.Process | None) -> None:
    with suppress(psutil.NoSuchProcess):
        if first:
            first.kill()
        while first and first.is_running() and first.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.002)
    process.kill()


class _ProcessTree:
    """Reading this takes all of /proc, so commands that run at once share one reading, and never read side by side."""

    def __init__(self) -> None:
        self._lock, self._read = threading.Lock(), -math.inf
        self._children: dict[int, list[int]] = {}

    def children(self) -> dict[int, list[int]]:
        with self._lock:
            if time.monotonic() - self._read >= LOOK_EVERY:
                self._children = {}
                for process in psutil.process_iter():
                    with suppress(psutil.Error):
                        self._children.setdefault(process.ppid(), []).append(process.pid)
                self._read = time.monotonic()
            return self._children


_processes = _ProcessTree()


class _Watch:
    def __init__(self, sandbox: Sandbox, first: psutil.Process | None, seconds: float, tick: Tick) -> None:
        self._sandbox, self._first, self._seconds, self._tick = sandbox, first, seconds, tick
        self._start = self._looked = self._weighed = time.monotonic()

    def exceeded(self) -> str:
        """Return the limit that the command has exceeded, if any.

        It looks seldom, so as not to disturb what is timed.
        """
        now, settings = time.monotonic(), self._sandbox.settings
        if now - self._start > self._seconds:
            return f"{self._seconds:g} s"
        if now - self._looked < LOOK_EVERY:
            return ""
        self._looked = now
        self._tick()
        memory, tasks = self._use()
        if memory > settings.memory:
            return f"{in_units(settings.memory)} of memory"
        if tasks > TASKS:
            return f"{TASKS} processes and threads"
        if now - self._weighed > DISK_EVERY:
            self._weighed = now
            if any(disk.size(mount.source) > settings.disk for mount in self._sandbox.mounts if mount.kind == "bind"):
                return f"{in_units(settings.disk)} of disk"
        return ""

    def _use(self) -> tuple[int, int]:
        """Return the memory and the threads in use. Mapped files, such as models, do not count as memory."""
        totals = {"RssAnon": 0, "RssShmem": 0, "Threads": 0}
        children = _processes.children()
        pending, seen = list(children.get(self._first.pid, ()) if self._first else ()), set()
        while pending:
            if (pid := pending.pop()) not in seen:  # A reused id can close a circle.
                seen.add(pid)
                pending += children.get(pid, ())
                with suppress(OSError):
                    for name, value in _USE.findall(Path(f"/proc/{pid}/status").read_text(errors="replace")):
                        totals[name] += int(value)
        return (totals["RssAnon"] + totals["RssShmem"]) * KIB, totals["Threads"]


def _follow(process: "subprocess.Popen[bytes]", watch: _Watch) -> tuple[str, str, str]:
    """Return the command's two outputs and the limit that it exceeded.

    bubblewrap holds the pipes open until it ends.
    """
    out, err, exceeded = bytearray(), bytearray(), ""
    with selectors.DefaultSelector() as pipes:
        for pipe, text in ((process.stdout, out), (process.stderr, err)):
            if pipe:
                pipes.register(pipe, selectors.EVENT_READ, text)
        while not exceeded and (pipes.get_map() or process.poll() is None):
            for key, _ in pipes.select(LOOK_EVERY if pipes.get_map() else 0.002):
                if chunk := os.read(key.fd, 64 * KIB):
                    key.data.extend(chunk)
                else:
                    pipes.unregister(key.fileobj)
            exceeded = f"{in_units(OUTPUT_BYTES)} of output" if len(out) + len(err) > OUTPUT_BYTES else watch.exceeded()
    return out.decode(errors="replace"), err.decode(errors="replace"), exceeded
