"""This query tells what holds the bot up."""

from collections import defaultdict

from vkfarm.store.database import Connection


def errors(connection: Connection) -> dict[str, list[str]]:
    """Return each repository's present errors in reading its feeds, handling its inbox and sending its outbox."""
    found = defaultdict(list)
    for row in connection.execute(
        """SELECT repo, error FROM cursors WHERE error <> ''
           UNION SELECT repo, max(error) FROM inbox WHERE NOT done AND error <> '' GROUP BY repo
           UNION SELECT repo, max(error) FROM outbox WHERE delivered < revision AND error <> '' GROUP BY repo, kind
           ORDER BY error"""
    ):
        found[row["repo"]].append(row["error"])
    return dict(found)
