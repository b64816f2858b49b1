"""Runs that were refused before errors had codes."""

from tests.fixtures.store import migrate_to
from vkfarm.errors import ErrorCode
from vkfarm.store import reports, schema
from vkfarm.store.database import Database

ERRORS = {
    "vkfarm.toml: no such manifest in this revision; `vkfarm init` writes one": ErrorCode.NO_MANIFEST,
    "unknown commit 'nowhere'": None,
}


def test_the_migration_gives_a_missing_manifest_its_code(database_url):
    insert = "INSERT INTO runs (kind, request, stage, error) VALUES ('compare', '{}', 'refused', %s) RETURNING id"
    with Database(database_url) as database, database.transaction() as connection:
        migrate_to(connection, 8)
        runs = [connection.execute(insert, [error]).fetchone()["id"] for error in ERRORS]
        schema.migrate(connection)
        assert {report.error: report.error_code for report in reports.reports(connection, runs)} == ERRORS
