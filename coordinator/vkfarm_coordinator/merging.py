"""These rules merge results from outside the farm into its runs. Nothing is overwritten, and nothing counts twice."""

from itertools import count

from vkfarm.errors import InputError
from vkfarm.exchange.pools import external_pool, imported_origin, original_pool
from vkfarm.exchange.run_file import RunFile
from vkfarm.model.record import Record
from vkfarm.model.result import Result
from vkfarm.model.run import ExternalOrigin
from vkfarm.report.model import PoolReport
from vkfarm.store import imported, locks, reports
from vkfarm.store.database import Connection
from vkfarm.store.locks import Lock

NOTE_LABEL = "From outside the farm: "


class MergedImport(Record):
    run: int
    added: int
    """The run did not have this many of the results."""


def merge(
    connection: Connection, file: RunFile, repo: str | None, source: ExternalOrigin, run: int | None = None
) -> MergedImport:
    """Add the file's results to the run of its commits, or to a new one. What is there already is left alone."""
    locks.acquire(connection, Lock.IMPORTS)
    candidates = _candidates(connection, file, repo, run)
    parts = [part for part in file.pools if part.results]
    held: set[str] = set()
    for candidate in candidates:
        stored = reports.report(connection, candidate).pools
        here = {part.pool.key for part in parts if any(_holds(other, part) for other in stored)}
        if len(here) == len(parts):
            return MergedImport(run=candidate, added=0)
        held |= here if candidate == candidates[0] else set()
    if candidates and (file.head or run):  # Two working trees need not hold the same code.
        run = candidates[0]
    else:
        run, held = imported.create_run(connection, file, repo, source), set()
    added = sum(
        _add(connection, run, part, imported_origin(part, source)) for part in parts if part.pool.key not in held
    )
    imported.add_notes(connection, run, file.notes, NOTE_LABEL)
    return MergedImport(run=run, added=added)


def copy_earlier_imports(connection: Connection, run: int) -> None:
    """Give a new run of the whole suite what was imported for the same commits before it."""
    for earlier, notes in imported.earlier_imports(connection, run).items():
        for part in reports.with_samples(connection, earlier).pools:
            if part.source != "fleet":
                _add(connection, run, part, imported_origin(part, "imported"))
        imported.add_notes(connection, run, notes)


def _candidates(connection: Connection, file: RunFile, repo: str | None, named: int | None) -> list[int]:
    """Return the runs that may take the file's results, best first."""
    matching = imported.matching_runs(connection, file, repo)
    if named is None:
        matching.sort(
            key=lambda run: (
                not run.cancelled,
                run.of_pull_request,
                run.id == file.run,
                run.of_fleet,
                run.whole,
                run.id,
            )
        )
        return [run.id for run in reversed(matching)]
    if all(run.id != named for run in matching):
        reports.report(connection, named, results=False)  # This raises if there is no such run.
        raise InputError(f"run {named} is not a {file.kind} run of the same commits as these results")
    return [named]


def _without_samples(result: Result) -> Result:
    return result.model_copy(update={"samples": ()})


def _holds(stored: PoolReport, part: PoolReport) -> bool:
    """Return whether the stored pool already has all of the part's results.

    The fleet's own pool holds only what was exported from it, however alike another machine's results are.
    """
    if stored.source == "fleet" and part.source != "fleet":
        return False
    known = {result.benchmark: result for result in stored.results}
    same_device = original_pool(stored).key == original_pool(part).key
    return same_device and all(known.get(result.benchmark) == _without_samples(result) for result in part.results)


def _add(connection: Connection, run: int, part: PoolReport, source: ExternalOrigin) -> int:
    """Store the results that are new, and return their number.

    Another measurement of the same benchmarks on the same model gets a pool of its own, so that both are kept.
    """
    stored = {other.pool.key: other.results for other in reports.report(connection, run).pools}
    for number in count(1):
        pool = external_pool(part, source, number)
        known = {result.benchmark: result for result in stored.get(pool.key, ())}
        if all(
            known[result.benchmark] == _without_samples(result) for result in part.results if result.benchmark in known
        ):
            break
    new = [result for result in part.results if result.benchmark not in known]
    imported.add_results(connection, run, pool, source, max(part.expected, len(known) + len(new)), new)
    return len(new)
