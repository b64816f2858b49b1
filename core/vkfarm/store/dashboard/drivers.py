"""These queries show what a new driver did. Its two sides were timed on different days, so the threshold is wider."""

from dataclasses import dataclass
from datetime import datetime

from vkfarm.model.device import Pool
from vkfarm.model.result import Verdict
from vkfarm.store.database import Connection
from vkfarm.store.fleet.inventory import pool_from
from vkfarm.store.fragments import IS_DEFAULT

WIDER = 5
"""An unpaired step is flagged at this many times the benchmark's own threshold."""


@dataclass(frozen=True)
class DriverStep:
    benchmark: str
    change: float
    threshold: float

    @property
    def verdict(self) -> Verdict:
        if abs(self.change) < self.threshold:
            return Verdict.SAME
        return Verdict.SLOWER if self.change > 0 else Verdict.FASTER


@dataclass(frozen=True)
class DriverChange:
    run: int
    old: Pool
    new: Pool
    position: int
    at: datetime
    steps: tuple[DriverStep, ...]


_CHANGES = """
    SELECT run, head, position, runs.created_at, to_jsonb(old) AS old, to_jsonb(new) AS new, previous, pool
    FROM first_measurements JOIN runs ON id = run JOIN main_commits m ON (m.repo, m.commit) = (runs.repo, head)
    JOIN pools old ON old.key = previous JOIN pools new ON new.key = pool
    WHERE runs.repo = %s AND position BETWEEN %s AND %s AND (%s OR runs.created_at > now() - interval '30 days')
    ORDER BY run DESC LIMIT 24"""

# A step is taken from the old driver's time at the same commit, or else for the same plan.
_STEPS = f"""
    SELECT * FROM (
        SELECT benchmark, threshold * %(wider)s AS threshold, head_us / nullif(coalesce(
            (SELECT old.head_us FROM runs JOIN results old ON old.run = runs.id
             WHERE head = %(head)s AND old.pool = %(previous)s AND old.benchmark = new.benchmark
               AND old.engine = new.engine AND old.head_us IS NOT NULL AND request #>> '{{selection,cache}}' IS NULL
               AND parent IS NULL ORDER BY old.id DESC LIMIT 1),
            (SELECT old.head_us FROM results old
             WHERE old.pool = %(previous)s AND old.head_plan = new.head_plan AND old.job IS NOT NULL
               AND old.engine = new.engine AND old.head_us IS NOT NULL ORDER BY old.id DESC LIMIT 1)), 0) - 1 AS change
        FROM results new WHERE run = %(run)s AND pool = %(pool)s AND threshold IS NOT NULL
          AND CASE WHEN %(benchmark)s::text IS NULL THEN {IS_DEFAULT}
                   ELSE benchmark = %(benchmark)s END) AS steps
    WHERE change IS NOT NULL ORDER BY abs(change) DESC"""


def changes(
    connection: Connection, repo: str, positions: range | None = None, benchmark: str | None = None
) -> list[DriverChange]:
    """Return the changes at these positions, or else of the last 30 days, for one benchmark or for all defaults."""
    first, last = (positions.start, positions.stop - 1) if positions is not None else (0, 2**31 - 1)
    found = []
    for row in connection.execute(_CHANGES, [repo, first, last, positions is not None]).fetchall():
        names = {name: row[name] for name in ("run", "head", "previous", "pool")}
        steps = connection.execute(_STEPS, names | {"benchmark": benchmark, "wider": WIDER})
        sides = pool_from(row["old"]), pool_from(row["new"])
        found.append(
            DriverChange(
                row["run"], *sides, row["position"], row["created_at"], tuple(DriverStep(**step) for step in steps)
            )
        )
    return found
