"""schema.sql shows what the migrations build."""

import re
import subprocess
from pathlib import Path

from tests.store.write_schema import FILE
from vkfarm.settings import Settings
from vkfarm.store import schema


def dump(url):
    """Return the schema as pg_dump prints it. Names of constraints are dropped, since schema.sql leaves them out."""
    program = Path(Settings.read().required("postgres_bin")) / "pg_dump"
    text = subprocess.check_output([program, "--schema-only", "--no-privileges", "--no-owner", url], text=True)
    text = re.sub(r"^(--|\\).*\n|CONSTRAINT \w+ ", "", text, flags=re.MULTILINE)
    # Postgres brackets a BETWEEN in one way, and the two comparisons that it prints for it in another.
    text = re.sub(r"(?<= WHERE ).*>=.*<=.*", lambda found: re.sub("[()]", "", found[0]), text)
    return sorted(sorted(line.rstrip(",") for line in block.strip().splitlines()) for block in text.split("\n\n\n"))


def test_the_schema_file_builds_what_the_migrations_build(database, database_url):
    migrated = dump(database_url)
    with database.transaction() as connection:
        connection.execute("DROP SCHEMA public, secrets CASCADE; CREATE SCHEMA public")
        assert schema.is_empty(connection)
        connection.execute(FILE.read_bytes())
    rebuilt = [block for block in dump(database_url) if "SCHEMA public" not in "".join(block)]
    assert [block for block in rebuilt if block] == [block for block in migrated if block], "run `make schema`"


def test_a_restore_ends_with_the_same_rights_to_call_functions(database):
    closed = "SELECT proname FROM pg_proc WHERE NOT has_function_privilege('public', oid, 'EXECUTE') ORDER BY 1"
    with database.transaction() as connection:
        migrated = connection.execute(closed).fetchall()
        connection.execute("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO PUBLIC")
        assert connection.execute(closed).fetchall() != migrated
        schema.restore_privileges(connection)
        assert connection.execute(closed).fetchall() == migrated
