"""An acceptance acknowledges what one commit changes on purpose."""

from vkfarm.report.model import Acceptance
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
