"""This program is the child that touches the device. Its arguments are the progress file and its parent's pid."""

import ctypes
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from vkfarm.errors import InputError, VkfarmError
from vkfarm.model.device import Device
from vkfarm_worker.devices.locks import busy_lock
from vkfarm_worker.engines.interface import DEVICE_LOST, VulkanCallError
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError, ChildReply, decode, encode
from vkfarm_worker.runners.shader.progress import ChildProgress

PR_SET_PDEATHSIG = 1


def main() -> None:
    _die_with(int(sys.argv[2]))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a driver prints goes to the log.
    progress = ChildProgress(Path(sys.argv[1]))
    requests = _requests(os.fdopen(os.dup(0), "rb"))
    device = Device.model_validate_json(next(requests))

    from vkfarm_worker.runners.shader.child.server import (
        RequestServer,  # It loads drivers, which must find standard output moved.
    )

    def answer(work: Callable[[], ChildReply]) -> None:
        progress.on_host("waiting for the device")
        reply = _guarded(device, work)
        replies.write(encode(reply))
        replies.flush()

    server = RequestServer(device, progress)
    answer(server.open)
    for line in requests:
        answer(lambda: server.serve(decode(line)))  # noqa: B023
    server.close()


def _guarded(device: Device, work: Callable[[], ChildReply]) -> ChildReply:
    try:
        with busy_lock(device):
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


def _die_with(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != parent:
            sys.exit(1)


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
