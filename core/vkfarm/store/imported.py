"""These queries store results from outside the farm. The coordinator's `merging` module decides where they go."""

from collections.abc import Iterable, Mapping, Sequence

from psycopg.types.json import Jsonb

from vkfarm.exchange.run_file import RunFile
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.device import Pool
from vkfarm.model.record import Record
from vkfarm.model.result import Result
from vkfarm.model.run import ExternalOrigin, Request
from vkfarm.store import repos, results
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory

_WHOLE = """NOT coalesce(jsonb_path_exists(request, '$.selection.only[*]')
                         OR jsonb_path_exists(request, '$.selection.devices[*]'), false)"""


class MatchingRun(Record):
    """This run is of the same kind and commits as a run file."""

    id: int
    repo: str | None
    cancelled: bool
    of_pull_request: bool
    of_fleet: bool
    whole: bool
    """It asks for every benchmark on every device."""


def matching_runs(connection: Connection, file: RunFile, repo: str | None) -> list[MatchingRun]:
    head, base = _hashes(file)
    rows = connection.execute(
        f"""SELECT id, repo, stage = 'cancelled' AS cancelled, source = 'fleet' AS of_fleet, {_WHOLE} AS whole,
                   EXISTS (SELECT FROM pulls WHERE pulls.run = runs.id) AS of_pull_request
            FROM runs
            WHERE kind = %(kind)s AND (head = %(head)s OR %(head)s::text IS NULL AND head IS NULL AND source <> 'fleet')
              AND base IS NOT DISTINCT FROM %(base)s AND (%(repo)s::text IS NULL OR repo = %(repo)s)
              AND parent IS NULL AND stage <> 'refused'""",
        {"kind": file.kind, "head": head, "base": base, "repo": repo},
    )
    return [MatchingRun(**row) for row in rows]


def earlier_imports(connection: Connection, run: int) -> dict[int, list[str]]:
    """Return the other runs of this run's commits that hold imported results, each with its imported notes.

    There are none for a run that is filtered, or is a step of a search.
    """
    rows = connection.execute(
        f"""SELECT old.id, old.imported_notes
            FROM (SELECT * FROM runs WHERE id = %s AND parent IS NULL AND {_WHOLE}) AS new
            JOIN runs old ON (old.repo, old.kind, old.head) = (new.repo, new.kind, new.head)
                         AND old.base IS NOT DISTINCT FROM new.base AND old.id <> new.id
            WHERE EXISTS (SELECT FROM run_pools WHERE run = old.id AND source <> 'fleet') ORDER BY old.id""",
        [run],
    )
    return {row["id"]: row["imported_notes"] for row in rows}


def create_run(connection: Connection, file: RunFile, repo: str | None, source: ExternalOrigin) -> int:
    repos.add_commits(connection, filter(None, (file.head, file.base)))
    head, base = _hashes(file)
    request = Request(repo=repo, commit=head or "a working tree", base=base, kind=file.kind)
    (row,) = connection.execute(
        """INSERT INTO runs (kind, source, repo, request, stage, head, base, uncovered)
           VALUES (%s, %s, %s, %s, 'planned', %s, %s, %s) RETURNING id""",
        [file.kind, source, repo, Jsonb(request.model_dump(mode="json")), head, base, list(file.uncovered)],
    )
    return int(row["id"])


def add_results(
    connection: Connection, run: int, pool: Pool, source: ExternalOrigin, expected: int, added: Sequence[Result]
) -> None:
    """Store the results under a pool that is never required, and that owes the run at least `expected` in all."""
    inventory.add_pool(connection, pool)
    connection.execute("UPDATE pools SET required = false WHERE key = %s AND required", [pool.key])
    connection.execute(
        """INSERT INTO run_pools (run, pool, source, expected) VALUES (%s, %s, %s, %s)
           ON CONFLICT (run, pool) DO UPDATE SET expected = greatest(run_pools.expected, excluded.expected)""",
        [run, pool.key, source, expected],
    )
    for result in added:
        results.append(connection, run, pool.key, result)


def add_notes(connection: Connection, run: int, notes: Iterable[str], label: str = "") -> None:
    """Add the notes that the run lacks, each after the label."""
    (row,) = connection.execute("SELECT notes FROM runs WHERE id = %s FOR NO KEY UPDATE", [run])
    labelled = dict.fromkeys(label + note for note in notes if note not in row["notes"])
    connection.execute(
        """UPDATE runs SET notes = notes || %(new)s::text[], imported_notes = imported_notes || %(new)s::text[]
           WHERE id = %(run)s""",
        {"run": run, "new": [note for note in labelled if note not in row["notes"]]},
    )


def pasted_benchmarks(connection: Connection, repo: str, formats: list[str]) -> list[tuple[int, BenchmarkName, str]]:
    """Return the id, the name and the format of each result that was pasted in one of these formats."""
    rows = connection.execute(
        """SELECT results.id, benchmark, engine FROM runs JOIN run_pools ON run = runs.id JOIN results USING (run, pool)
           WHERE repo = %s AND run_pools.source <> 'fleet' AND engine = ANY(%s)""",
        [repo, formats],
    )
    return [(row["id"], BenchmarkName(row["benchmark"]), row["engine"]) for row in rows]


def rename(connection: Connection, repo: str, names: Mapping[int, str]) -> None:
    """Rename results, with their regressions and acceptances. A name that the run's pool already has is not given."""
    connection.execute(
        """WITH names AS (
               SELECT id, pool, benchmark AS old, new
               FROM unnest(%(ids)s::bigint[], %(names)s::text[]) AS given (id, new) JOIN results own USING (id)
               WHERE NOT EXISTS (SELECT FROM results WHERE (run, pool, benchmark) = (own.run, own.pool, new))
           ), indexed AS (
               UPDATE regressions SET benchmark = new FROM names WHERE result = id
           ), accepted AS (
               UPDATE accepted_regressions own SET benchmark = new FROM names
               WHERE (repo, own.pool, benchmark) = (%(repo)s, names.pool, old)
           )
           UPDATE results SET benchmark = new FROM names WHERE results.id = names.id""",
        {"repo": repo, "ids": list(names), "names": list(names.values())},
    )


def _hashes(file: RunFile) -> tuple[str | None, str | None]:
    return file.head.hash if file.head else None, file.base.hash if file.base else None
