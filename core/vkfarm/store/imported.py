"""Results from outside the farm: joining them to a run, and reading a run back with its samples."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from psycopg.types.json import Jsonb

from vkfarm.errors import InputError
from vkfarm.exchange.pools import Outside, at_home, outside
from vkfarm.exchange.run_file import RunFile, marked
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Samples
from vkfarm.model.run import Request
from vkfarm.report.model import PoolReport, Report
from vkfarm.store import locks, reports, repos, results
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm.store.locks import Lock

NOTE = "From outside the farm: "
_WHOLE = """NOT coalesce(jsonb_path_exists(request, '$.selection.only[*]')
                         OR jsonb_path_exists(request, '$.selection.devices[*]'), false)"""


class JoinedImport(Record):
    run: int
    added: int
    """How many results the run did not have."""


def with_samples(connection: Connection, run: int) -> Report:
    report = reports.report(connection, run)
    found: dict[tuple[str, str], list[Samples]] = defaultdict(list)
    for row in connection.execute(
        """SELECT pool, benchmark, base, head FROM results JOIN samples ON result = id
           WHERE run = %s ORDER BY result, set_up""",
        [run],
    ):
        found[row["pool"], row["benchmark"]].append(Samples(base=row["base"], head=row["head"]))

    def filled(part: PoolReport) -> PoolReport:
        key = part.pool.key
        whole = tuple(each.model_copy(update={"samples": tuple(found[key, each.benchmark])}) for each in part.results)
        return part.model_copy(update={"results": whole, "finished": len(whole)})

    return report.model_copy(update={"pools": tuple(map(filled, report.pools))})


def runs_for(connection: Connection, file: RunFile, repo: str | None) -> list[tuple[int, str | None]]:
    """The runs of the file's commits, each with its repository. The best to join is first."""
    head, base = (each.hash if each else None for each in (file.head, file.base))
    rows = connection.execute(
        f"""SELECT id, repo FROM runs
            WHERE kind = %(kind)s AND (head = %(head)s OR %(head)s::text IS NULL AND head IS NULL AND source <> 'fleet')
              AND base IS NOT DISTINCT FROM %(base)s AND (%(repo)s::text IS NULL OR repo = %(repo)s)
              AND parent IS NULL AND stage <> 'refused'
            ORDER BY stage = 'cancelled', EXISTS (SELECT FROM pulls WHERE pulls.run = runs.id) DESC,
                     id IS DISTINCT FROM %(run)s::bigint, source <> 'fleet', {_WHOLE} DESC, id DESC""",
        {"kind": file.kind, "head": head, "base": base, "repo": repo, "run": file.run},
    )
    return [(row["id"], row["repo"]) for row in rows]


def join(
    connection: Connection, file: RunFile, repo: str | None, source: Outside, run: int | None = None
) -> JoinedImport:
    """Add the file's results to the run of its commits, or to a new one. What is there already is left alone."""
    locks.acquire(connection, Lock.IMPORTS)
    candidates = [each for each, _ in runs_for(connection, file, repo)]
    if run is not None and run not in candidates:
        reports.report(connection, run, results=False)
        raise InputError(f"run {run} is not a {file.kind} run of the same commits as these results")
    candidates = candidates if run is None else [run]
    parts = [each for each in file.pools if each.results]
    held: set[str] = set()
    for candidate in candidates:
        stored = reports.report(connection, candidate).pools
        here = {each.pool.key for each in parts if any(_holds(other, each) for other in stored)}
        if len(here) == len(parts):
            return JoinedImport(run=candidate, added=0)
        held |= here if candidate == candidates[0] else set()
    if candidates and (file.head or run):  # Two working trees need not hold the same code.
        run = candidates[0]
    else:
        run, held = _create(connection, file, repo, source), set()
    added = sum(_add(connection, run, each, marked(each, source)) for each in parts if each.pool.key not in held)
    _note(connection, run, file.notes)
    return JoinedImport(run=run, added=added)


def adopt(connection: Connection, run: int) -> None:
    """Give a new run of the whole suite what was imported for the same commits before it."""
    earlier = connection.execute(
        f"""SELECT old.id FROM (SELECT * FROM runs WHERE id = %s AND parent IS NULL AND {_WHOLE}) AS new
            JOIN runs old ON (old.repo, old.kind, old.head) = (new.repo, new.kind, new.head)
                         AND old.base IS NOT DISTINCT FROM new.base AND old.id <> new.id
            WHERE EXISTS (SELECT FROM run_pools WHERE run = old.id AND source <> 'fleet') ORDER BY old.id""",
        [run],
    ).fetchall()
    for row in earlier:
        report = with_samples(connection, row["id"])
        for each in report.pools:
            if each.source != "fleet":
                _add(connection, run, each, marked(each, "imported"))
        _note(connection, run, (note for note in report.notes if note.startswith(NOTE)))


def _create(connection: Connection, file: RunFile, repo: str | None, source: Outside) -> int:
    repos.add_commits(connection, filter(None, (file.head, file.base)))
    head, base = (each.hash if each else None for each in (file.head, file.base))
    request = Request(repo=repo, commit=head or "a working tree", base=base, kind=file.kind)
    (row,) = connection.execute(
        """INSERT INTO runs (kind, source, repo, request, stage, head, base, uncovered)
           VALUES (%s, %s, %s, %s, 'planned', %s, %s, %s) RETURNING id""",
        [file.kind, source, repo, Jsonb(request.model_dump(mode="json")), head, base, list(file.uncovered)],
    )
    return int(row["id"])


def _bare(result: Result) -> Result:
    return result.model_copy(update={"samples": ()})


def _holds(stored: PoolReport, part: PoolReport) -> bool:
    """The fleet's own pool holds only what was exported from it, however alike another machine's results are."""
    if stored.source == "fleet" and part.source != "fleet":
        return False
    known = {each.benchmark: each for each in stored.results}
    same_device = at_home(stored.pool).key == at_home(part.pool).key
    return same_device and all(known.get(each.benchmark) == _bare(each) for each in part.results)


def _add(connection: Connection, run: int, part: PoolReport, source: Outside) -> int:
    """Another measurement of the same benchmarks on the same model gets a pool of its own, so that both are kept."""
    stored = {each.pool.key: each.results for each in reports.report(connection, run).pools}
    for number in count(1):
        pool = outside(part.pool, source, number)
        known = {each.benchmark: each for each in stored.get(pool.key, ())}
        if all(known[each.benchmark] == _bare(each) for each in part.results if each.benchmark in known):
            break
    new = [each for each in part.results if each.benchmark not in known]
    inventory.add_pool(connection, pool)
    connection.execute("UPDATE pools SET required = false WHERE key = %s AND required", [pool.key])
    connection.execute(
        """INSERT INTO run_pools (run, pool, source, expected) VALUES (%s, %s, %s, %s)
           ON CONFLICT (run, pool) DO UPDATE SET expected = greatest(run_pools.expected, excluded.expected)""",
        [run, pool.key, source, max(part.expected, len(known) + len(new))],
    )
    for result in new:
        results.append(connection, run, pool.key, result)
    return len(new)


def _note(connection: Connection, run: int, notes: Iterable[str]) -> None:
    (row,) = connection.execute("SELECT notes FROM runs WHERE id = %s FOR NO KEY UPDATE", [run])
    new = [NOTE + note.removeprefix(NOTE) for note in notes if note not in row["notes"]]
    connection.execute("UPDATE runs SET notes = %s WHERE id = %s", [list(dict.fromkeys(row["notes"] + new)), run])
