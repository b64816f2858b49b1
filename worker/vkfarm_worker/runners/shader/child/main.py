"""This program is the child that touches the device. Its argument is the progress file."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from vkfarm.errors import InputError, VkfarmError
from vkfarm.model.device import Device
from vkfarm_worker.devices.locks import busy_lock
from vkfarm_worker.engines.interface import DEVICE_LOST, VulkanCallError
from vkfarm_worker.processes.fork_server_main import die_with_parent
from vkfarm_worker.runners.shader.messages import (
    ChildFault,
    ChildFaultError,
    ChildReply,
    UntimedRequest,
    WarmUpRequest,
    decode,
    encode,
)
from vkfarm_worker.runners.shader.progress import ChildProgress


def main() -> None:
    _tie_to_parent()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a driver prints goes to the log.
    progress = ChildProgress(Path(sys.argv[1]))
    requests = _requests(os.fdopen(os.dup(0), "rb"))
    device = Device.model_validate_json(next(requests))

    from vkfarm_worker.runners.shader.child.server import (
        RequestServer,  # It loads drivers, which must find standard output moved.
    )

    def answer(work: Callable[[], ChildReply], lock: AbstractContextManager[None]) -> None:
        progress.on_host("waiting for the device")
        reply = _guarded(device, work, lock)
        replies.write(encode(reply))
        replies.flush()

    server = RequestServer(device, progress)
    answer(server.open, nullcontext())  # Like a probe, it gives the device no work.
    for request in map(decode, requests):
        lock = busy_lock(device, shared=isinstance(request, UntimedRequest))
        answer(partial(server.serve, request), nullcontext() if isinstance(request, WarmUpRequest) else lock)
    server.close()


def _guarded(device: Device, work: Callable[[], ChildReply], lock: AbstractContextManager[None]) -> ChildReply:
    try:
        with lock:
            return work()
    except ChildFaultError as error:
        return error.fault
    except VkfarmError as error:
        if isinstance(error, VulkanCallError) and error.result == DEVICE_LOST and device.drives_display:
            # An error would be tried again, and each try may freeze or end the user's desktop.
            return ChildFault(kind="hang", text=f"the driver reset the GPU: {error}")
        return ChildFault(kind="invalid" if isinstance(error, InputError) else "error", text=str(error))
    except MemoryError as error:
        return ChildFault(kind="error", text=f"the host is out of memory: {error}")
    except Exception as error:
        traceback.print_exc()
        return ChildFault(kind="error", text=f"{type(error).__name__}: {error}")


def _tie_to_parent() -> None:
    """End with the parent. If it has died already, the end of the requests says so."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        die_with_parent()


def _requests(pipe: BinaryIO) -> Iterator[bytes]:
    """Yield the parent's requests.

    The pipe is watched even during work, since on Windows its end is the only sign that the parent has died.
    """
    lines: SimpleQueue[bytes] = SimpleQueue()
    idle = threading.Event()

    def watch() -> None:
        for line in pipe:
            lines.put(line)
        lines.put(b"")
        if not idle.wait(1):
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    while line := lines.get():
        yield line
    idle.set()


if __name__ == "__main__":
    main()
