"""These queries store heartbeats, which keep a device online and its job's lease fresh."""

from collections.abc import Sequence

from psycopg.types.json import Jsonb

from vkfarm.model.heartbeat import Beat
from vkfarm.store import schema
from vkfarm.store.database import Connection
from vkfarm.store.fleet.workers import OWNER

_BEATS = """
    WITH beats AS (
        SELECT beat.* FROM jsonb_to_recordset(%(beats)s)
             AS beat (role text, device text, lease interval, migration integer, job bigint, attempt integer)
        JOIN devices ON key = device AND coalesce(worker, %(owner)s) = beat.role
        LEFT JOIN workers ON workers.role = worker
        WHERE migration = %(newest)s AND revoked_at IS NULL AND coalesce(expires_at > now(), true))"""
# A locked row waits for the next heartbeat, so that a batch neither holds the dispatcher up nor deadlocks.
_RENEW = f"""{_BEATS}
    SELECT worker_renew(job, attempt, device, lease) FROM beats
    JOIN (SELECT id FROM jobs WHERE id IN (SELECT job FROM beats) FOR NO KEY UPDATE SKIP LOCKED) AS free ON id = job"""
# A worker that stops sends a lease of nothing, which overrules its earlier heartbeats.
_REPORT_IN = f"""{_BEATS}
    SELECT worker_report_in(key, min(lease), true, %(newest)s) FROM beats
    JOIN (SELECT key FROM devices WHERE key IN (SELECT device FROM beats) FOR NO KEY UPDATE SKIP LOCKED) AS free
      ON key = device
    GROUP BY key"""


def store_relayed(connection: Connection, beats: Sequence[tuple[str, Beat]]) -> None:
    """Store heartbeats on behalf of the roles that sent them.

    One counts only if its role is valid, owns the device, and runs this version of vkfarm.
    """
    if not beats:
        return
    rows = [beat.model_dump(mode="json") | {"role": role} for role, beat in beats]
    for statement in (_RENEW, _REPORT_IN):
        connection.execute(statement, {"beats": Jsonb(rows), "owner": OWNER, "newest": schema.newest()})
