"""Coordinators take turns at changing the history's tables."""

from vkfarm.store.database import Connection


def take_turn(connection: Connection) -> None:
    """Wait for the others. The turn ends with the transaction."""
    connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('vkfarm history', 0))")
