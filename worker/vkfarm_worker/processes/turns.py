"""These are the terms on which an untimed task shares a device with others."""

import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass

TICK_EVERY = 0.5


class CrowdedError(Exception):
    """A task that had company failed in a way that the others may have caused, as by taking the device's memory."""


@dataclass(frozen=True)
class Turn:
    """A task learns from this how it is being run."""

    is_alone: bool
    stop: threading.Event
    """It is set once the task's result is no longer wanted."""

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise CancelledError
