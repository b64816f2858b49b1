"""Pools by their keys."""

from collections.abc import Mapping

from vkfarm.run import Source
from vkfarm.store.database import Connection
from vkfarm.store.fleet import pool_from
from vkfarm_dashboard.roster import Roster


def roster(connection: Connection, sources: Mapping[str, Source]) -> Roster:
    rows = connection.execute("SELECT * FROM pools WHERE key = ANY(%s)", [list(sources)])
    return Roster((pool_from(row), sources[row["key"]]) for row in rows)
