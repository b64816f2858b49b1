"""A machine with several devices runs one worker process for each of them."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack


def run_workers(device_keys: Sequence[str]) -> bool:
    """Run the workers until one ends or an interrupt comes, and return whether that end was a clean one.

    All stop together, so that whatever started this command can start it again.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        for key in device_keys:
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-P", "-m", "vkfarm_cli", "worker", "--device", key])
            )
            stack.callback(process.terminate)
        try:
            return os.wait()[1] == 0
        except KeyboardInterrupt:
            return True
