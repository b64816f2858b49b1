"""One child after another."""

from typing import TypeVar

from vkfarm.model.device import Device
from vkfarm.settings import Settings
from vkfarm_worker.runners.shader.messages import CheckRequest, FaultError, Request
from vkfarm_worker.runners.shader.parent.process import Child

CHECKS_IN_A_LIFE = 400
"""Then the child is replaced, with whatever its driver has leaked or cached."""

Answer = TypeVar("Answer")


class Children:
    def __init__(self, device: Device) -> None:
        self._device, self._time_limit = device, Settings.read().time_limit
        self._child: Child | None = None
        self._checks = 0
        self._unusable: FaultError | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.alive

    def ask(self, request: Request, answer: type[Answer]) -> Answer:
        """Raises a `FaultError`, after which the next request gets a fresh child."""
        if not (self._child and self.running):
            self.retire()
            self._child = self._started()
        self._checks += isinstance(request, CheckRequest)
        return self._child.ask(request, answer)

    def retire(self) -> None:
        if self._child:
            self._child.stop()
        self._child, self._checks = None, 0

    def retire_if_old(self) -> None:
        if self._checks >= CHECKS_IN_A_LIFE:
            self.retire()

    def forgive(self) -> None:
        """Try a device again that could not be opened."""
        self._unusable = None

    def _started(self) -> Child:
        if self._unusable:
            raise FaultError(self._unusable.fault)
        try:
            return Child(self._device, self._time_limit)
        except FaultError:
            pass  # A driver may need a moment after a lost device.
        try:
            return Child(self._device, self._time_limit)
        except FaultError as error:
            self._unusable = error
            raise
