"""Pools outside the farm.

Their system's name ends in their source, as in `Linux (imported)`. The system is part of a pool's key, so their
results can never mix with those of a fleet's pool, even one of the same model and driver.
"""

import re
from typing import Literal

from vkfarm.model.device import Pool

Outside = Literal["imported", "recorded"]
_MARK = re.compile(r" \((imported|recorded)(?: \d+)?\)$")


def outside(pool: Pool, source: Outside, number: int = 1) -> Pool:
    """`number` keeps apart several measurements of one run on one model."""
    return pool.model_copy(update={"os": f"{at_home(pool).os} ({source}{f' {number}' if number > 1 else ''})"})


def at_home(pool: Pool) -> Pool:
    """The pool as the machine that measured knew it."""
    return pool.model_copy(update={"os": _MARK.sub("", pool.os)})
