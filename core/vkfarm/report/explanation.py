"""What a driver's compiler made of base and of head, in words that are the same for every driver."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from vkfarm.model.device import Device
from vkfarm.model.record import Record

Topic = Literal["registers", "instructions", "branches", "spills", "shared memory", "code size", "other"]
Statistics = Mapping[str, float]

_NAMES: dict[Topic, tuple[str, ...]] = {
    "registers": ("vgprs", "sgprs", "register count", "max live registers"),
    "instructions": ("instructions", "instruction count"),
    "branches": ("branches", "loop count", "loops"),
    "spills": (
        *("spilled vgprs", "spilled sgprs", "scratch size"),
        *("stack size", "local memory size"),
        *("spill count", "fill count", "scratch memory size", "spills", "fills"),
    ),
    "shared memory": ("lds size", "shared memory size", "workgroup memory size"),
    "code size": ("code size", "binary size"),
}
"""The names that RADV, NVIDIA's driver and Intel's ANV use."""
_TOPICS = {name: topic for topic, names in _NAMES.items() for name in names}
_PASS = re.compile(r"(?:pass ([0-9]{1,4}): )?(.*)", re.DOTALL)


class Statistic(Record):
    topic: Topic
    name: str
    """The name is the driver's own, after `pass N: ` where a plan has several passes."""
    base: float | None
    head: float | None

    @property
    def changed(self) -> bool:
        return self.base is not None and self.head is not None and self.base != self.head

    @property
    def change(self) -> float | None:
        """Return head / base - 1, where there is such a number."""
        return self.head / self.base - 1 if self.base and self.head is not None else None

    @property
    def text(self) -> str:
        """Return text such as `10 → 22 (+120 %)`, or one number where the sides agree or only one has it."""
        if not self.changed:
            return number(self.base if self.head is None else self.head)
        share = "" if self.change is None else f" ({self.change * 100:+.{int(abs(self.change) < 0.1)}f} %)"
        return f"{number(self.base)} → {number(self.head)}{share}"


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value == round(value) else f"{value:,.2f}"


def explain(base: Statistics, head: Statistics) -> list[Statistic]:
    """Return every statistic of either side, by pass and then by topic. Either side may be empty."""
    names = sorted({*base, *head}, key=order)
    return [Statistic(topic=topic(name), name=name, base=base.get(name), head=head.get(name)) for name in names]


def difference(base: Statistics, head: Statistics, most: int = 4) -> str:
    """Return the changes in one line, the largest first. It is empty if none changed or a side has no statistics."""
    changed = [statistic for statistic in explain(base, head) if statistic.changed]
    shown = [statistic for statistic in changed if statistic.topic != "other"] or changed
    shown.sort(key=lambda statistic: -(float("inf") if statistic.change is None else abs(statistic.change)))
    texts = (f"{statistic.name} {number(statistic.base)} → {number(statistic.head)}" for statistic in shown[:most])
    return ", ".join(texts)


def topic(name: str) -> Topic:
    return _TOPICS.get(_parts(name)[1], "other")


def order(name: str) -> tuple[int, int, int, str]:
    step, own = _parts(name)
    return step, get_args(Topic).index(topic(name)), list(_TOPICS).index(own) if own in _TOPICS else 0, name


def _parts(name: str) -> tuple[int, str]:
    step, own = _PASS.findall(name)[0]
    return int(step or 0), own.casefold()


@dataclass(frozen=True)
class Explained:
    """What one device's compiler made of one benchmark."""

    benchmark: str
    device: Device
    state: str
    """The state is `changed`, `new`, `refused` by the driver's compiler, or the verdict that planning gave."""
    statistics: tuple[Statistic, ...] = ()
    detail: str = ""

    @property
    def is_estimate(self) -> bool:
        """Return whether the device is only a compiler, with no card behind it."""
        return not self.device.engines
