"""Zeros hide most mistakes in arithmetic. This module makes up numbers to put in their place for a comparison."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from vkfarm.model.plan import Extent, FileRange
from vkfarm.recording.plans import Place
from vkfarm.recording.reflection import FLOAT_TYPES

_PERIOD = 32_771
"""The numbers repeat after so many. It is a prime, so that rows and planes differ."""


@contextmanager
def stand_ins(ranges: Mapping[Place, tuple[str, int]], *, signed: bool) -> Iterator[dict[Place, list[Extent]]]:
    """Yield contents for those of the ranges, each a type and a size, that hold floats.

    Integers keep their zeros, since a made-up index, count or lock could crash or hang a right kernel.
    """
    rng, found = np.random.default_rng(0), {}
    with tempfile.NamedTemporaryFile(prefix="vkfarm-numbers-") as file:
        for place, (scalar, size) in ranges.items():
            if scalar in FLOAT_TYPES:
                drawn = rng.uniform(0.5, 1.5, _PERIOD) * rng.choice([1, -1 if signed else 1], _PERIOD)
                numbers = drawn.astype(FLOAT_TYPES[scalar]).tobytes()[:size]
                source = FileRange(path=file.name, offset=file.tell(), size=len(numbers))
                found[place] = [Extent(at=0, size=size, source=source)]
                file.write(numbers)
        file.flush()
        yield found
