"""This program is the fork server. Its arguments are the modules to import, and its input is its owner's socket."""

import ctypes
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

LONGEST_REQUEST = 1 << 18
PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Have Linux kill this process when the thread that started it ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def main() -> None:
    die_with_parent()
    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # A collection in a child would otherwise copy every page that it shares.
    gc.enable()
    _serve(socket.socket(fileno=0))
    os._exit(0)


def _serve(requests: socket.socket) -> None:
    """Fork for each request, kill a child whose socket is shut, and report each end, until the owner has gone."""
    ended, wakeup = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup)
    controls: dict[int, int] = {}
    killed: set[int] = set()
    while True:
        watched = {control: pid for pid, control in controls.items() if pid not in killed}
        ready = select.select([0, ended, *watched], [], [])[0]
        for pid in (watched[control] for control in ready if control in watched):
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
        if ended in ready:
            os.read(ended, 4096)
            while controls and (found := os.waitpid(-1, os.WNOHANG))[0]:
                killed.discard(found[0])
                control = controls.pop(found[0])
                with suppress(OSError):
                    os.write(control, str(os.waitstatus_to_exitcode(found[1])).encode())
                os.close(control)
        if 0 in ready:
            request, descriptors, _, _ = socket.recv_fds(requests, LONGEST_REQUEST, 4)
            if not request:
                return
            *streams, control = descriptors
            if not (pid := os.fork()):
                _run(request, streams, [ended, wakeup, *descriptors, *controls.values()])
            controls[pid] = control
            for stream in streams:
                os.close(stream)


def _run(request: bytes, streams: Sequence[int], inherited: Sequence[int]) -> NoReturn:
    """Become the child that was asked for."""
    status = 1
    try:
        die_with_parent()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for descriptor in inherited:
            os.close(descriptor)
        module, arguments, environment = json.loads(request)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv = [module, *arguments]
        importlib.import_module(module).main()
        sys.stdout.flush()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


if __name__ == "__main__":
    main()
