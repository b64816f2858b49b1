"""This module starts a Python module as a child: by a fork of the fork server if one runs, and otherwise afresh.

The fork server imports what children need while its owner is still importing, and never loads a driver. So each fork
is as fresh to the driver as a new interpreter would be.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Protocol

READ_AT_START = ("LD_", "PYTHON")
"""Variables that begin like this take effect only as a process starts, so a fork cannot change them."""

Tick = Callable[[], None]
"""This is called now and then while a child runs, and ends the child by raising."""


class Child(Protocol):
    """This is the part of `subprocess.Popen` that a forked child has too."""

    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


class ForkedChild:
    """The server kills the child when its socket is shut, and writes the exit status to that socket."""

    def __init__(self, stdin: int, stdout: int, control: socket.socket) -> None:
        self.stdin: IO[bytes] | None = os.fdopen(stdin, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(stdout, "rb")
        self._control, self._reading = control, threading.Lock()
        self._status: int | None = None

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        ended = select.poll()
        ended.register(self._control, select.POLLIN)
        if self._status is None and not ended.poll(None if timeout is None else timeout * 1000):
            raise subprocess.TimeoutExpired("the child", timeout or 0)
        with self._reading:
            if self._status is None:
                self._status = int(self._control.recv(16) or -signal.SIGKILL)  # A child dies with the server.
            return self._status

    def kill(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def __del__(self) -> None:
        self._control.close()


class ForkServer:
    """This is the owner's handle on the server, which ends with its children when the owner does."""

    def __init__(self, preloaded: Sequence[str], environment: Mapping[str, str]) -> None:
        self._fixed = _read_at_start(environment)
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [*module_command("vkfarm_worker.processes.fork_server_main"), *preloaded],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
            )

    def can_give(self, environment: Mapping[str, str]) -> bool:
        return self._process.poll() is None and _read_at_start(environment) == self._fixed

    def fork(self, module: str, arguments: Sequence[str], environment: Mapping[str, str], log: IO[bytes]) -> Child:
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        control, theirs = socket.socketpair()
        child = ForkedChild(our_input, our_output, control)
        request = json.dumps([module, list(arguments), dict(environment)]).encode()
        try:
            socket.send_fds(self._requests, [request], [their_input, their_output, log.fileno(), theirs.fileno()])
        finally:
            os.close(their_input)
            os.close(their_output)
            theirs.close()
        return child

    def close(self) -> None:
        self._requests.close()
        self._process.wait()


_server: ForkServer | None = None


def start_fork_server(preloaded: Sequence[str], environment: Mapping[str, str]) -> None:
    """Start this process's fork server, on Linux. It imports the named modules, which must load no driver."""
    global _server
    if sys.platform == "linux":
        with suppress(OSError):
            _server = ForkServer(preloaded, environment)


def launch(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], log: IO[bytes], *, afresh: bool = False
) -> Child:
    """Run a module's `main` in a child that has pipes for input and output, and writes its errors to the log.

    `afresh` rules out a fork, whose abrupt end would not let a profiler write its capture.
    """
    if _server and not afresh and _server.can_give(environment):
        return _server.fork(module, arguments, environment, log)
    return subprocess.Popen(
        [*module_command(module), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        env=environment,
        start_new_session=True,  # Ctrl-C is for the parent, and must not look like a crash.
    )


def module_command(module: str) -> list[str]:
    """Return the command that runs a module. `-P` keeps a benchmarked repository off the import path."""
    return [sys.executable, "-P", "-m", module]


def _read_at_start(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}
