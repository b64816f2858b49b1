"""What tuning and bisecting share: taking a search in turn, moving it on, and what becomes of its errors."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model.repo import Repo
from vkfarm.store import searches
from vkfarm.store.database import Connection
from vkfarm.store.searches import Search, SearchKind
from vkfarm_coordinator.context import CoordinatorContext

log = logging.getLogger(__name__)

AT_ONCE, SOON, LATER = timedelta(), timedelta(seconds=0.3), timedelta(seconds=3)
PATIENCE = timedelta(hours=1)
"""How long a search may fail to start."""
ANY_POOL = "any device"

Advance = Callable[[Connection, Search], timedelta]
"""Does what can be done now, and says when to look again."""


def take_turn(context: CoordinatorContext, kind: SearchKind, advance: Advance) -> bool:
    """Whatever one turn adds appears all at once or not at all, so any coordinator can take the next."""
    with context.database.transaction() as connection:
        search = searches.take_due(connection, kind)
        if search is None:
            return False
        try:
            with connection.transaction():
                searches.look_again(connection, search.id, advance(connection, search))
        except searches.Cancelled:
            pass
        except InputError as error:
            searches.refuse(connection, search.id, str(error))
        except (UnavailableError, OSError) as error:
            _try_later(connection, search, str(error))
        except Exception as error:
            log.exception("run=%d could not go on", search.id)
            _try_later(connection, search, f"the coordinator failed ({type(error).__name__}); see its log")
    return True


def _try_later(connection: Connection, search: Search, cause: str) -> None:
    log.warning("run=%d waits: %s", search.id, cause)
    if search.age > PATIENCE and not searches.steps(connection, search.id):
        searches.refuse(connection, search.id, cause)
    else:
        searches.look_again(connection, search.id, LATER + min(search.age, PATIENCE) / 10, cause)


@contextmanager
def outside_manifest(repo: Repo) -> Iterator[Path | None]:
    if repo.manifest is None:
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vkfarm.toml"
        path.write_bytes(repo.manifest.encode())
        yield path
