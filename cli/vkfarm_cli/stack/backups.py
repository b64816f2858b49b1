"""A farm's database is backed up and restored with Postgres's own programs."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from vkfarm.errors import InputError, UnavailableError
from vkfarm.settings import Settings
from vkfarm.store import schema
from vkfarm.store.database import Database
from vkfarm.util.files import PRIVATE, atomic_replacement
from vkfarm_cli.remote.address import local_address
from vkfarm_cli.stack import servers
from vkfarm_cli.stack.farm import lock_home
from vkfarm_cli.toolchain.provision import provide


def back_up(file: Path) -> None:
    """Write one consistent snapshot, even of a farm at work. An earlier file is replaced only by a whole new one."""
    with atomic_replacement(file, PRIVATE) as temporary, _database(existing=True) as url:
        _run("pg_dump", url, "--format=custom", f"--file={temporary}")


def restore(file: Path) -> None:
    """Load a backup in one transaction, and never over existing data."""
    with file.open("rb") as opened:
        if opened.read(5) != b"PGDMP":
            raise InputError(f"{file} was not made by `vkfarm backup`")
    with _database(existing=False) as url:
        with Database(url, connections=1) as database, database.transaction() as connection:
            if not schema.is_empty(connection):
                raise InputError("the database is not empty: restore into a new VKFARM_HOME, or an empty database")
        _run("pg_restore", url, "--single-transaction", "--no-owner", "--no-privileges", str(file.absolute()))
        # Privileges are left out since their roles may not exist here.
        with Database(url, connections=1) as database, database.transaction() as connection:
            schema.restore_privileges(connection)


@contextmanager
def _database(existing: bool) -> Iterator[str]:
    """Yield VKFARM_DATABASE_URL, or else the URL of this home's own server, which is started if need be."""
    settings = Settings.read()
    folder = settings.home / "postgres"
    if settings.database_url:
        yield settings.required("database_url")
    elif existing and not (folder / "data").exists():
        raise InputError(f"there is no farm's database in {settings.home}: set VKFARM_HOME or VKFARM_DATABASE_URL")
    elif local_address(settings.home):
        yield servers.postgres_url(folder)
    else:
        with lock_home(settings.home), servers.postgres_server(folder, settings.home / "logs/postgres.log") as server:
            yield server.url


def _run(program: str, url: str, *arguments: str) -> None:
    provide("postgres")
    if problem := servers.postgres_connection_error(url):
        raise UnavailableError(f"Postgres is unavailable: {problem}")
    parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    # Any user can read a process's arguments, so the password goes in the environment.
    password = {"PGPASSWORD": parts.pop("password")} if "password" in parts else {}
    command = [str(Path(Settings.read().required("postgres_bin")) / program), f"--dbname={make_conninfo('', **parts)}"]
    done = subprocess.run(
        [*command, *arguments], env=os.environ | password, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise UnavailableError(done.stderr.strip())
