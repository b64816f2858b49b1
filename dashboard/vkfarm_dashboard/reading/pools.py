"""Pools by their keys."""

from collections.abc import Mapping

from vkfarm.model.run import Origin
from vkfarm.store.database import Connection
from vkfarm.store.fleet.inventory import pool_from
from vkfarm_dashboard.pool_columns import PoolColumns


def roster(connection: Connection, sources: Mapping[str, Origin]) -> PoolColumns:
    rows = connection.execute("SELECT * FROM pools WHERE key = ANY(%s)", [list(sources)])
    return PoolColumns((pool_from(row), sources[row["key"]]) for row in rows)
