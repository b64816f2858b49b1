"""The guard runs one service, and ends it and all its descendants when the process that started the guard is gone.

Standard input is a pipe from that process. The kernel closes it even after a SIGKILL.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36


def run(command: list[str], stop_signal: int, grace: float, user: list[int] | None, descriptors: list[int]) -> int:
    # Orphans now become this process's children, so none can slip away.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    service = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        user=user[0] if user else None,
        group=user[1] if user else None,
        extra_groups=[] if user else None,
        cwd="/" if user else None,
    )
    while service.poll() is None:
        _reap_orphans(service.pid)
        if woken not in select.select([sys.stdin, woken], [], [])[0] or set(os.read(woken, 512)) != {signal.SIGCHLD}:
            break
    service.send_signal(stop_signal)
    service.send_signal(signal.SIGCONT)
    try:
        service.wait(grace)
    except subprocess.TimeoutExpired:
        service.kill()
    status = service.wait()
    _kill_descendants()
    return status if status >= 0 else 128 - status


def _reap_orphans(service: int) -> None:
    while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != service:
        os.waitpid(ended.si_pid, 0)


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.wait()


if __name__ == "__main__":
    try:
        sys.exit(run(**json.loads(sys.argv[1])))
    except OSError as error:
        sys.exit(f"Could not run the service: {error}")
