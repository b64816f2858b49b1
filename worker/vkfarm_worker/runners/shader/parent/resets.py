"""This module keeps a GPU that drives a display from being reset again and again."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vkfarm.model.device import Device
from vkfarm.model.plan import Plan
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError

ALLOWED = 2
"""After this many hangs within `REST` seconds nothing more is started. One would keep head from mending base's hang."""
REST = 600.0


class DisplayResets:
    """This remembers the plans that have hung the GPU, each of which is answered with its fault from then on."""

    def __init__(self, device: Device) -> None:
        self._drives_display = device.drives_display
        self._faults: dict[str, ChildFault] = {}
        self._times = [-math.inf] * ALLOWED

    @contextmanager
    def guarding(self, plans: Sequence[Plan]) -> Iterator[None]:
        """Raise a `ChildFaultError` if these plans must not run, and else note whether they hang within the block."""
        for arm, plan in enumerate(plans if self._faults else ()):
            if fault := self._faults.get(plan.digest):
                text = f"{fault.text}\nThis GPU drives a display, so it is not tried again until vkfarm is restarted."
                raise ChildFaultError(fault.model_copy(update={"arm": arm, "text": text}))
        if plans and time.monotonic() - self._times[-ALLOWED] < REST:
            text = f"not run: this GPU drives a display, and has hung {ALLOWED} times within {REST / 60:g} minutes"
            raise ChildFaultError(ChildFault(kind="unusable", text=text))
        try:
            yield
        except ChildFaultError as error:
            if self._drives_display and plans and error.fault.kind == "hang":
                self._faults[plans[min(error.fault.arm, len(plans) - 1)].digest] = error.fault
                self._times.append(time.monotonic())
            raise
