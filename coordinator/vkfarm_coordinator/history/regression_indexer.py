"""The indexer keeps the table of regressions in step with results, the main branch and acceptances."""

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.sources.harness.names import WHOLE
from vkfarm.store import locks
from vkfarm.store.database import Connection, Database
from vkfarm.store.history import acceptances, regressions
from vkfarm.store.locks import Lock
from vkfarm_coordinator.history.regression import find_regressions

BATCH = 2000
SUMMARY_SUFFIX = str(BenchmarkName.of("", case=WHOLE))
"""This ends the name under which a harness fails as a whole. A time for any of its rows fixes that failure."""


class RegressionIndexer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._successors: dict[str, str] | None = None

    def step(self) -> bool:
        self._follow_lineages()
        with self._database.transaction() as connection:
            if not regressions.has_dirty_runs(connection):
                return False
            locks.acquire(connection, Lock.HISTORY)
            dirty_runs = regressions.take_dirty_runs(connection, BATCH)
            touched = regressions.touched_series(connection, dirty_runs, SUMMARY_SUFFIX)
            for series in touched:
                _reindex(connection, series)
            if any(dirty.run is None for dirty in dirty_runs):
                acceptances.apply(connection)
            elif touched:
                acceptances.apply(connection, [series.benchmark for series in touched])
        return len(dirty_runs) == BATCH

    def _follow_lineages(self) -> None:
        """Move a pool's regressions with it when it retires in favour of another, or comes back."""
        with self._database.transaction() as connection:
            successors = regressions.successors(connection)
            if successors != self._successors:
                regressions.mark_moved_dirty(connection)
        self._successors = successors


def _reindex(connection: Connection, series: regressions.Series) -> None:
    summary = series.benchmark == series.benchmark.kernel + SUMMARY_SUFFIX
    results = regressions.results_of(connection, series, summary=summary)
    found = find_regressions(results, default=series.benchmark.is_default and not summary)
    regressions.replace(connection, series, found)
