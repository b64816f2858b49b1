"""What a run asks for."""

from typing import Literal

from vkfarm.measurement import EngineName
from vkfarm.record import Record

Kind = Literal["compare", "bench", "tune", "bisect", "calibrate"]
Source = Literal["fleet", "local", "recorded", "imported"]


class Selection(Record):
    """The options that `run`, `compare` and `bench` share."""

    only: tuple[str, ...] = ()
    """Globs, of which a benchmark must match one: by its whole name, its kernel, or its kernel/variant."""
    devices: tuple[str, ...] = ()
    all: bool = False
    """Measure equal plans too."""
    engine: EngineName | None = None
    cache: Literal["warm", "cold"] | None = None
    """Overrides the manifest's cache mode."""
