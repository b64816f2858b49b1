"""An acceptance acknowledges the regressions of one commit."""

from collections.abc import Sequence

from vkfarm.report.policy import Acceptance
from vkfarm.store.database import Connection, storable
from vkfarm.store.forge import watches


def add(connection: Connection, repo: str, commit: str, acceptance: Acceptance) -> None:
    """Store the acceptance in place of any earlier one, and have the commit's runs reported again."""
    connection.execute(
        """INSERT INTO acceptances (repo, commit, author, reason) VALUES (%s, %s, %s, %s) ON CONFLICT (repo, commit)
           DO UPDATE SET author = excluded.author, reason = excluded.reason, created_at = now()""",
        [repo, commit, storable(acceptance.author), storable(acceptance.reason)],
    )
    watches.refresh(connection, repo, commit)


def of_runs(connection: Connection, runs: Sequence[int]) -> dict[int, Acceptance]:
    """Return the acceptance of each of these comparisons that has one."""
    rows = connection.execute(
        """SELECT id, author, reason FROM runs JOIN acceptances ON acceptances.repo = runs.repo AND commit = head
           WHERE id = ANY(%s) AND kind = 'compare'""",
        [list(runs)],
    )
    return {row["id"]: Acceptance(author=row["author"], reason=row["reason"]) for row in rows}
