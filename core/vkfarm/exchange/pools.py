"""The pools under which results from outside the farm are stored.

A pool's origin is the `source` of its part of a report. The stored `os` gains a suffix, as in `Linux (imported)`,
only because `os` is part of a pool's key: the results then never mix with those of the fleet's pool of the same
model and driver. Run files of version 1 hold the suffix too.
"""

from vkfarm.model.device import Pool
from vkfarm.model.run import ExternalOrigin
from vkfarm.report.model import PoolReport


def imported_origin(part: PoolReport, requested: ExternalOrigin) -> ExternalOrigin:
    """Return the origin that a part has once it is imported. A recording stays one, wherever it goes."""
    return "recorded" if part.source == "recorded" else requested


def external_pool(part: PoolReport, origin: ExternalOrigin, number: int = 1) -> Pool:
    """Return the pool under which to store a part. `number` keeps apart several measurements on one model."""
    suffix = f"({origin})" if number == 1 else f"({origin} {number})"
    return part.pool.model_copy(update={"os": f"{original_pool(part).os} {suffix}"})


def original_pool(part: PoolReport) -> Pool:
    """Return the pool as the machine that measured knew it. This is the inverse of `external_pool`."""
    system, suffixed, _ = part.pool.os.rpartition(f" ({part.source}")
    return part.pool.model_copy(update={"os": system}) if part.is_external and suffixed else part.pool
