"""These queries keep a repository's file of harnesses, and the source archives that their jobs need."""

from collections.abc import Mapping
from datetime import timedelta

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.sources.harness.names import SHARED_DIGITS, WHOLE
from vkfarm.sources.harness.schema import ENGINE
from vkfarm.store.database import Connection
from vkfarm.store.fragments import VERDICTS


def keep(connection: Connection, repo: str, file: str) -> None:
    connection.execute(
        """INSERT INTO harnesses (repo, file) VALUES (%s, %s)
           ON CONFLICT (repo) DO UPDATE SET file = excluded.file, updated_at = now()""",
        [repo, file],
    )


def file(connection: Connection, repo: str) -> str:
    """Return the file's text, which is empty if the repository has no harnesses."""
    row = connection.execute("SELECT file FROM harnesses WHERE repo = %s", [repo]).fetchone()
    return str(row["file"]) if row else ""


def remove(connection: Connection, repo: str) -> None:
    connection.execute("DELETE FROM harnesses WHERE repo = %s", [repo])


def known_rows(connection: Connection, pool: str, plan: str) -> list[str]:
    """Return the rows that this pool has seen the harness print under this plan."""
    found = connection.execute(
        f"""SELECT benchmark FROM results
            WHERE pool = %(pool)s AND left(head_plan, {SHARED_DIGITS}) = %(prefix)s AND engine = '{ENGINE}'
              AND job IS NOT NULL AND verdict <> ALL(%(absent)s)
            GROUP BY benchmark ORDER BY min(id)""",
        {**VERDICTS, "pool": pool, "prefix": plan[:SHARED_DIGITS]},
    )
    return [case for row in found if (case := BenchmarkName(row["benchmark"]).case) != WHOLE]


def add_archives(connection: Connection, archives: Mapping[str, bytes]) -> None:
    """Store the archives. A known one is marked as used, which keeps `prune_archives` off it until its jobs appear."""
    for name in sorted(archives):
        if not connection.execute("UPDATE archives SET used_at = now() WHERE digest = %s", [name]).rowcount:
            connection.execute(
                "INSERT INTO archives (digest, content) VALUES (%s, %b) ON CONFLICT DO NOTHING", [name, archives[name]]
            )


def prune_archives(connection: Connection, unused: timedelta) -> int:
    """Delete the old archives that no side of an unfinished job names, whatever the job's kind."""
    return connection.execute(
        """DELETE FROM archives WHERE digest IN (
             SELECT digest FROM archives WHERE used_at < now() - %s AND digest NOT IN (
               SELECT archive #>> '{}' FROM jobs, jsonb_path_query(payload, '$.*.*.archive') AS archive
               WHERE (state = 'queued' OR state = 'running') AND jsonb_typeof(archive) = 'string')
             FOR UPDATE SKIP LOCKED)""",
        [unused],
    ).rowcount
