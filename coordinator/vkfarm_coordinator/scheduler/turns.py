"""The one loop that takes runs: it locks the next run that is due, advances it, and deals with its errors."""

import logging
from collections.abc import Callable, Sequence
from datetime import timedelta

from vkfarm.errors import ErrorCode, InputError, UnavailableError
from vkfarm.model.run import RunKind
from vkfarm.store import runs
from vkfarm.store.database import Connection, Database
from vkfarm.store.runs import DueRun
from vkfarm.store.search import searches

log = logging.getLogger(__name__)

AT_ONCE, SOON, LATER = timedelta(), timedelta(seconds=0.3), timedelta(seconds=3)
PATIENCE = timedelta(hours=1)
"""A run may fail to start for this long, as when its remote does not answer."""
ANY_POOL = "any device"

Advance = Callable[[Connection, DueRun], timedelta | None]
"""This advances a run, and returns when to look at it again, or None if it has settled that itself."""


def take_turn(database: Database, kinds: Sequence[RunKind], advance: Advance) -> bool:
    """Advance one run of these kinds, and return whether one was due.

    Whatever a turn adds appears all at once or not at all, so any coordinator can take the next.
    """
    with database.transaction() as connection:
        run = runs.take_due(connection, kinds)
        if run is None:
            return False
        try:
            with connection.transaction():
                if (delay := advance(connection, run)) is not None:
                    runs.postpone(connection, run.id, delay)
        except searches.Cancelled:
            pass
        except InputError as error:
            _refuse(connection, run, str(error), error.error_code)
        except (UnavailableError, OSError) as error:
            _try_later(connection, run, str(error))
        except Exception as error:
            log.exception("run=%d could not go on", run.id)
            _try_later(connection, run, f"the coordinator failed ({type(error).__name__}); see its log")
    return True


def _refuse(connection: Connection, run: DueRun, cause: str, code: ErrorCode | None = None) -> None:
    log.info("run=%d refused: %s", run.id, cause)
    runs.refuse(connection, run.id, cause, code)
    searches.cancel_steps(connection, run.id)


def _try_later(connection: Connection, run: DueRun, cause: str) -> None:
    if run.age > PATIENCE and not searches.steps(connection, run.id):
        _refuse(connection, run, cause, ErrorCode.TIMED_OUT)
    else:
        log.warning("run=%d waits: %s", run.id, cause)
        runs.postpone(connection, run.id, timedelta(seconds=1) + min(run.age, PATIENCE) / 10, cause)
