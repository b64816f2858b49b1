"""A service is a long-running process with a log, which never outlives the process that started it."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

import psutil

from vkfarm.errors import UnavailableError
from vkfarm_cli.stack import guard

START_LIMIT = 180.0
"""A service has this many seconds to answer. Postgres may have to recover, on a busy machine."""
LOG_LIMIT = 16 << 20
"""A log of this many bytes is rotated at the next start."""


@dataclass
class Service:
    name: str
    command: Sequence[str]
    log: Path
    is_ready: Callable[[], bool]
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    stop_signal: int = signal.SIGTERM
    grace: float = 10.0
    """The service is killed this many seconds after the stop signal."""
    user: tuple[int, int] | None = None
    descriptors: tuple[int, ...] = ()
    _guard: subprocess.Popen[bytes] | None = field(default=None, init=False, repr=False)
    _log_start: int = field(default=0, init=False, repr=False)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._guard is not None and self._guard.poll() is None

    @property
    def pid(self) -> int:
        """Return the id of the service's own process, not its guard's."""
        children = psutil.Process(self._guard.pid).children() if self._guard and self.running else []
        if not children:
            raise UnavailableError(f"{self.name} is not running")
        return min(children, key=lambda child: (child.create_time(), child.pid)).pid

    def start(self) -> None:
        self.launch()
        self.wait_ready()

    def launch(self) -> None:
        """Start without waiting for an answer."""
        if self.running:
            return
        self.stop()
        guard_arguments = {
            "command": self.command,
            "stop_signal": self.stop_signal,
            "grace": self.grace,
            "user": self.user,
            "descriptors": self.descriptors,
        }
        with claim_log(self.log) as log:
            self._log_start = log.tell()
            self._guard = subprocess.Popen(
                [sys.executable, "-P", guard.__file__, json.dumps(guard_arguments)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self.environment,
                pass_fds=self.descriptors,
                start_new_session=True,  # Ctrl-C goes to the owner alone, which stops its services in order.
            )

    def wait_ready(self) -> None:
        deadline = time.monotonic() + START_LIMIT
        while not self.is_ready():
            if not self.running:
                raise self.failure("ended while starting")
            if time.monotonic() > deadline:
                raise self.failure(f"did not answer within {START_LIMIT:.0f} s")
            time.sleep(0.1)

    def wait_ended(self) -> int:
        """Wait until the service has ended, and return its exit status."""
        return self._guard.wait() if self._guard else 0

    def ask_to_stop(self) -> None:
        if self._guard and self._guard.stdin:
            self._guard.stdin.close()
            self._guard.terminate()

    def stop(self) -> None:
        self.ask_to_stop()
        self.wait_ended()

    def kill(self) -> None:
        """End the service as a crash would, with no chance to tidy up."""
        with suppress(UnavailableError, ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.stop()

    def failure(self, what: str) -> UnavailableError:
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - 4096))
            tail = log.read().decode(errors="replace").splitlines()[-15:]
        return UnavailableError("\n  ".join([f"{self.name} {what}. The end of {self.log}:", *tail]))


def claim_log(path: Path, timeout: float = 60.0) -> BinaryIO:
    """Open a log for appending, once the last process that wrote to it has gone.

    The lock passes to the service with its output, so it outlasts a killed owner until the service has stopped too.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    log = os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab")
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                log.close()
                raise UnavailableError(f"The service that writes to {path} is still running") from None
            time.sleep(0.1)
    if log.seek(0, os.SEEK_END) < LOG_LIMIT:
        return log
    with log:
        path.replace(path.with_suffix(".log.old"))
    return claim_log(path, timeout)
