"""`vkfarm up` gives its own workers and dashboard credentials with few privileges."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from redis.exceptions import ResponseError

from vkfarm.errors import InputError
from vkfarm.model.record import digest
from vkfarm.net.broker import redis_client, set_worker_user
from vkfarm.net.join_token import with_credentials
from vkfarm.store import schema
from vkfarm.store.database import Database
from vkfarm.store.fleet import workers
from vkfarm_cli.stack.secret_files import persistent_secret


@dataclass(frozen=True)
class Roles:
    worker: dict[str, str] = field(repr=False)
    dashboard: dict[str, str] = field(repr=False)
    """Each field holds the environment variables that sign that service in."""


def provide_roles(home: Path, database_url: str, redis_url: str) -> Roles:
    """Migrate the database, and create the roles of the workers and the dashboard."""
    password, reader_password = persistent_secret(home / "worker-password"), persistent_secret(home / "reader-password")
    with Database(database_url, connections=1) as database:
        with database.transaction() as connection:
            schema.migrate(connection)
        try:
            if not all(urlsplit(url).hostname for url in (database_url, redis_url)):
                raise InputError("a server is named by a socket, and not by a URL with a host")
            with database.transaction() as connection, redis_client(redis_url) as redis:
                role = workers.ensure_local(connection, password)
                reader = workers.ensure_reader(connection, reader_password)
                set_worker_user(redis, role, digest(password.encode()))
        except (InputError, ResponseError) as error:
            print(f"The workers and the dashboard use the servers' own credentials: {error}", file=sys.stderr)
            return Roles({}, {"VKFARM_REDIS_URL": ""})
    return Roles(
        worker={
            "VKFARM_DATABASE_URL": with_credentials(database_url, role, password),
            "VKFARM_REDIS_URL": with_credentials(redis_url, role, password),
        },
        dashboard={
            "VKFARM_DATABASE_URL": with_credentials(database_url, reader, reader_password),
            "VKFARM_REDIS_URL": "",
        },
    )
