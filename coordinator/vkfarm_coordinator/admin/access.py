"""The table `workers` says who may sign in to Postgres and Redis, and both servers are kept in line with it."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from pydantic import SecretStr
from redis import Redis
from redis.exceptions import NoPermissionError

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model.record import Record, digest
from vkfarm.net.broker import redis_client, redis_errors, set_worker_user
from vkfarm.net.join_token import Endpoint, JoinToken, with_credentials
from vkfarm.net.listener import LOOPBACK_NAMES
from vkfarm.settings import Settings, Variables
from vkfarm.store.database import Database
from vkfarm.store.fleet import workers


class AccessSettings(Variables):
    public_host: str | None = None
    """GPU machines reach Postgres and Redis under this name, where it is not the coordinator's name for them."""
    reader_password: SecretStr | None = None
    """With this, the coordinator provides the role DATABASE_reader for the dashboard."""


class Invitation(Record):
    command: str
    warning: str


class AccessManager:
    def __init__(self, database: Database) -> None:
        self._database, self._settings, self._access_settings = database, Settings.read(), AccessSettings.read()
        self._reader_password = self._access_settings.reader_password
        self._lock = threading.Lock()
        self._has_set_users = False

    def invite(self, name: str, lifetime: timedelta | None) -> Invitation:
        password = secrets.token_hex(24)
        with self._lock, self._database.transaction() as connection, self._redis() as redis:
            role = workers.add(connection, _not_local(name), password, lifetime)
            token = JoinToken(
                database=self._endpoint("database_url", "sslrootcert", role, password),
                redis=self._endpoint("redis_url", "ssl_ca_certs", role, password),
            )
            set_worker_user(redis, role, digest(password.encode()))
        return Invitation(command=f"VKFARM_JOIN={token.encode()} vkfarm worker", warning=_warning(token))

    def revoke(self, name: str) -> None:
        with self._database.transaction() as connection:
            workers.revoke(connection, _not_local(name))
        with suppress(UnavailableError):  # Its calls already fail, and the task does the rest.
            self.step()

    def step(self) -> bool:
        with self._lock:
            with self._database.transaction() as connection:
                if self._reader_password:
                    workers.ensure_reader(connection, self._reader_password.get_secret_value())
                workers.revoke_expired(connection)
                workers.restore_roles(connection)
                hashes = workers.password_hashes(connection)
            self._reader_password = None
            if hashes:
                with self._database.statements() as connection:
                    workers.drop_revoked_roles(connection)
                self._sync_redis(hashes)
        return False

    def _sync_redis(self, hashes: dict[str, str | None]) -> None:
        """Add the users that Redis lacks, as after a restart, and delete revoked ones, which ends their connections.

        The first call sets every user anew, since an earlier version may have given them other permissions.
        """
        with self._redis() as redis:
            present = set(redis.acl_users())
            for role, sha256 in hashes.items():
                if sha256 is None and role in present:
                    redis.acl_deluser(role)
                elif sha256 is not None and not (role in present and self._has_set_users):
                    set_worker_user(redis, role, sha256)
        self._has_set_users = True

    @cached_property
    def _client(self) -> Redis:
        return redis_client(self._settings.required("redis_url"))

    @contextmanager
    def _redis(self) -> Iterator[Redis]:
        with redis_errors():
            try:
                yield self._client
            except NoPermissionError:
                raise InputError("the user in VKFARM_REDIS_URL may not manage users: give it the command ACL") from None

    def _endpoint(self, setting: str, authority_option: str, role: str, password: str) -> Endpoint:
        """Return the coordinator's own URL, less its credentials and whatever else names a file on this host."""
        parts = urlsplit(self._settings.required(setting))
        if not parts.hostname:
            raise InputError(f"VKFARM_{setting.upper()} must be a URL with a host, for a worker to reach it too")
        options = dict(parse_qsl(parts.query))
        kept = {name: value for name, value in options.items() if name == "sslmode" or value == "system"}
        authority = options.get(authority_option, "system")
        url = parts._replace(query=urlencode(kept, quote_via=quote)).geturl()
        return Endpoint(
            url=with_credentials(url, role, password, self._access_settings.public_host),
            authority="" if authority == "system" else Path(authority).read_text(encoding="ascii"),
        )


def _not_local(name: str) -> str:
    if name == workers.LOCAL:
        raise InputError(f"{name!r} is the name of the workers that `vkfarm up` runs itself")
    return name


def _warning(token: JoinToken) -> str:
    database, redis = urlsplit(token.database.url), urlsplit(token.redis.url)
    if database.hostname in LOOPBACK_NAMES or redis.hostname in LOOPBACK_NAMES:
        return (
            "This works on the coordinator's machine only. For another: revoke this worker, start the farm with "
            "`vkfarm up --share HOST` (or give the coordinator VKFARM_PUBLIC_HOST), and add it again."
        )
    if "sslmode=verify-" not in database.query or redis.scheme != "rediss":
        return "Postgres or Redis is reached without verified TLS: use this only on a network that you trust."
    return ""
