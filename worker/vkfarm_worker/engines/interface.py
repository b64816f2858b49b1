"""This is the interface that every engine offers to the measuring child."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from vkfarm.errors import VkfarmError
from vkfarm.model.plan import Plan

Arrays = Mapping[str, NDArray[Any]]
DEVICE_LOST = "VK_ERROR_DEVICE_LOST"


class EngineError(VkfarmError):
    """The driver refused a call, or lost the device."""


class VulkanCallError(EngineError):
    """A Vulkan command returned an error code."""

    def __init__(self, command: str, result: str) -> None:
        super().__init__(f"{command} failed with {result}")
        self.command, self.result = command, result


class UnsupportedPlanError(VkfarmError):
    """The engine that was asked for is not there, or cannot express a plan."""


class LoadedPlan(Protocol):
    """A loaded plan holds one plan's fresh pipelines, buffers and command buffers."""

    def outputs(self) -> Arrays:
        """Run every pass once, in order, and read the outputs back."""

    def last_outputs(self) -> Arrays:
        """Read back the outputs of the last timed repeat, after running any untimed passes that follow it."""

    def read(self, names: Iterable[str]) -> Arrays:
        """Read back what these buffers hold now."""

    def write(self, contents: Arrays) -> None:
        """Give these buffers other contents."""

    def time(self, repeats: int) -> float:
        """Run the timed passes `repeats` times, never overlapping, and give the device's microseconds for each."""

    def close(self) -> None: ...


class Engine(Protocol):
    name: str

    def refusal(self, plan: Plan) -> str:
        """Return why this engine cannot run the plan, or an empty string if it can."""

    def load(
        self, plan: Plan, modules: Mapping[str, bytes], contents: Arrays, beside: Sequence[Plan] = ()
    ) -> LoadedPlan:
        """Create the plan's objects. `contents` has what each buffer starts with, poison included, unless it is stored.

        An array that is read-only must never change, since the device may keep a copy for later loads.

        A logical device adds a steady bias of its own, so the plan shares one with those `beside` it where it can.
        """

    def warm_up(self) -> None:
        """Create the logical device of plans that need no feature. The device gets no work."""

    def reopen_if_apart(self, plans: Sequence[Plan]) -> None:
        """If the plans cannot share a logical device, close theirs, so that no replicate keeps an earlier bias."""

    def share_places(self, on: bool) -> None:
        """While this is on, plans take turns in the same places, on which a short kernel's time depends.

        A plan may get the memory of the one that was closed last, and all are timed through one command buffer.
        """

    def close(self) -> None: ...
