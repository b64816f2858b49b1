"""Runs that were refused before errors had codes."""

from vkfarm.errors import ErrorCode
from vkfarm.store import reports, schema
from vkfarm.store.database import Database

ERRORS = {
    "vkfarm.toml: no such manifest in this revision; `vkfarm init` writes one": ErrorCode.NO_MANIFEST,
    "unknown commit 'nowhere'": None,
}


def test_the_migration_gives_a_missing_manifest_its_code(database_url, monkeypatch):
    released = {number: script for number, script in schema.migrations().items() if number <= 8}
    insert = "INSERT INTO runs (kind, request, stage, error) VALUES ('compare', '{}', 'refused', %s) RETURNING id"
    with Database(database_url) as database, database.transaction() as connection:
        with monkeypatch.context() as patch:
            patch.setattr(schema, "migrations", lambda: released)
            schema.migrate(connection)
        runs = [connection.execute(insert, [error]).fetchone()["id"] for error in ERRORS]
        schema.migrate(connection)
        assert {report.error: report.error_code for report in reports.reports(connection, runs)} == ERRORS
