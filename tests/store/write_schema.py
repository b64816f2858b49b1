"""`make schema` runs this to write store/schema.sql from a database that the migrations have built.

The comment above a table, view or function is kept from the present file, or else taken from its migration.
"""

import re
import tempfile
import textwrap
from pathlib import Path

from vkfarm.store import schema
from vkfarm.store.database import Database
from vkfarm_cli.stack import servers

FILE = Path(schema.__file__).with_suffix(".sql")
HEADER = """\
-- This is the schema that the files in migrations/ add up to, without privileges. vkfarm never runs this file.
-- To change the schema, add a migration and run `make schema`, which keeps the comment above each CREATE."""
OURS = "NOT IN (SELECT oid FROM pg_namespace WHERE nspname ~ '^(pg_|information_schema$)')"
COMMENTED = re.compile(r"((?:^--.*\n)+)CREATE (?:OR REPLACE )?(TABLE|VIEW|FUNCTION) ([\w.]+)", re.MULTILINE)

SCHEMAS = f"SELECT format('CREATE SCHEMA %%I;', nspname) FROM pg_namespace WHERE oid {OURS} AND nspname <> 'public'"
DOMAINS = f"""
    SELECT format('CREATE DOMAIN %%s AS %%s %%s;', typname, typbasetype::regtype,
                  (SELECT string_agg(pg_get_constraintdef(oid, true), ' ') FROM pg_constraint WHERE contypid = t.oid))
    FROM pg_type t WHERE typtype = 'd' AND typnamespace {OURS} ORDER BY oid"""
TABLES = f"""
    SELECT oid::regclass::text AS name, ARRAY(
        SELECT confrelid::regclass::text FROM pg_constraint
        WHERE conrelid = t.oid AND confrelid NOT IN (0, t.oid) ORDER BY confrelid) AS needs
    FROM pg_class t WHERE relkind = 'r' AND relnamespace {OURS} ORDER BY oid"""
COLUMNS = """
    SELECT concat_ws(' ', rpad(attname, max(length(attname)) OVER ()), format_type(atttypid, atttypmod),
                     CASE WHEN attnotnull THEN 'NOT NULL' END,
                     CASE WHEN attidentity = 'a' THEN 'GENERATED ALWAYS AS IDENTITY'
                          WHEN attgenerated = 's' THEN 'GENERATED ALWAYS AS (' || expression || ') STORED'
                          ELSE 'DEFAULT ' || expression END)
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),
         regexp_replace(pg_get_expr(adbin, adrelid), '\\s+', ' ', 'g') AS expression
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
CONSTRAINTS = """
    SELECT pg_get_constraintdef(oid, true) FROM pg_constraint
    WHERE conrelid = %s::regclass AND contype <> 'n' ORDER BY position(contype::text IN 'pufc'), oid"""
STORAGE = """
    SELECT format('ALTER TABLE %%s ALTER %%I SET STORAGE EXTERNAL;', attrelid::regclass, attname)
    FROM pg_attribute WHERE attrelid = %s::regclass AND attstorage = 'e'"""
INDEXES = """
    SELECT replace(pg_get_indexdef(indexrelid, 0, true), ' USING btree', '') || ';' FROM pg_index
    WHERE indrelid = %s::regclass AND indexrelid NOT IN (SELECT conindid FROM pg_constraint) ORDER BY indexrelid"""
VIEWS = f"""
    SELECT format(E'CREATE VIEW %%s AS\\n%%s', relname, pg_get_viewdef(oid, true))
    FROM pg_class WHERE relkind = 'v' AND relnamespace {OURS} ORDER BY oid"""
FUNCTIONS = f"""
    SELECT replace(rtrim(pg_get_functiondef(oid), E'\\n'), 'OR REPLACE FUNCTION public.', 'FUNCTION ') || ';'
    FROM pg_proc WHERE pronamespace {OURS} ORDER BY oid"""
TRIGGERS = "SELECT pg_get_triggerdef(oid, true) || ';' FROM pg_trigger WHERE NOT tgisinternal ORDER BY oid"


def statements(connection):
    def lines(query, *values):
        return [text for row in connection.execute(query, values) for text in row.values()]

    def tidy(line, indent=""):
        """Drop the casts that Postgres adds to literals, and wrap the line."""
        bare = re.sub(r"(?<=')::(text(\[\])?|jsonb)", "", line).replace("timestamp with time zone", "timestamptz")
        return textwrap.fill(bare, 118, initial_indent=indent, subsequent_indent=f"{indent}    ")

    yield from lines(SCHEMAS) + [tidy(line) for line in lines(DOMAINS)]
    needs = {row["name"]: row["needs"] for row in connection.execute(TABLES)}

    def after_its_needs(table):
        return [*(earlier for needed in needs[table] for earlier in after_its_needs(needed)), table]

    for table in dict.fromkeys(name for root in needs for name in after_its_needs(root)):
        parts = ",\n".join(tidy(line, "    ") for line in lines(COLUMNS, table) + lines(CONSTRAINTS, table))
        rest = map(tidy, lines(STORAGE, table) + lines(INDEXES, table))
        yield "\n".join([f"CREATE TABLE {table} (\n{parts}\n);", *rest])
    yield from lines(VIEWS) + lines(FUNCTIONS) + [tidy(line) for line in lines(TRIGGERS)]


def main():
    earlier = "\n".join([*schema.migrations().values(), FILE.read_text(encoding="utf-8")])
    comments = {(kind, name): comment for comment, kind, name in COMMENTED.findall(earlier)}
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.postgres_server(Path(folder) / "postgres", Path(folder) / "log") as server,
        Database(server.url) as database,
        database.transaction() as connection,
    ):
        schema.migrate(connection)
        blocks = [comments.get(tuple(re.split(r"[ (]", text)[1:3]), "") + text for text in statements(connection)]
    FILE.write_text("\n\n".join([HEADER, *blocks]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
