"""The coordinator and the workers use Celery to carry job ids, and nothing that must not be lost."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from celery import Celery
from kombu.exceptions import OperationalError
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from vkfarm.errors import InputError, UnavailableError

MEASURE_TASK = "vkfarm.measure"
PERMITS = "vkfarm.permits."
"""Workers take and return permits to connect to Postgres under this prefix."""
HEARTBEATS = "vkfarm.heartbeats."
"""Each role leaves its heartbeats under this prefix and its own name."""

# A worker's Redis user may take the pools' messages, use permits and leave its own heartbeats, and do nothing else.
_WORKER_RULES = (
    *("~vkfarm.pool.*", "~_kombu.binding*", f"~{PERMITS}*"),
    *("+brpop", "+llen", "+exists", "+sadd", "+multi", "+exec", "+ping", "+select", "+client|setinfo"),
)
_KEEPALIVE = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 3, socket.TCP_KEEPCNT: 3}


def queue_name(pool_key: str) -> str:
    return f"vkfarm.pool.{pool_key}"


def celery_app(redis_url: str) -> Celery:
    app = Celery("vkfarm", broker=_verified(redis_url), set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        # The solo pool reads no message during a task, so a busy device holds back none that an idle one could take.
        worker_prefetch_multiplier=1,
        # Postgres knows what is unsent or lost, so neither a retry nor Redis's own record of deliveries is needed.
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,  # Or a Redis that is out of disk or memory would end every worker.
        broker_connection_max_retries=None,
        broker_transport_options={
            "ack_emulation": False,
            "socket_timeout": 10,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
            "socket_keepalive_options": _KEEPALIVE,
        },
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,
    )
    return app


def redis_client(url: str, timeout: float = 5) -> Redis:
    """Return a plain Redis client, which never retries."""
    try:
        return Redis.from_url(
            url,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            socket_keepalive=True,
            socket_keepalive_options=_KEEPALIVE,
            retry=Retry(NoBackoff(), 0),
            decode_responses=True,
        )
    except ValueError:
        raise InputError("VKFARM_REDIS_URL is not of the form redis://:PASSWORD@HOST:PORT/0") from None


@contextmanager
def redis_errors() -> Iterator[None]:
    """Raise `UnavailableError` for a failure of Redis, whether it comes through Celery or a plain client."""
    try:
        yield
    except (OperationalError, RedisError) as error:
        raise UnavailableError(f"Redis is unavailable: {error}") from error


def set_worker_user(redis: Redis, user: str, password_sha256: str) -> None:
    """Create a worker's Redis user, or reset its password and permissions."""
    rules = ("reset", "on", f"#{password_sha256}", f"~{HEARTBEATS}{user}", *_WORKER_RULES)
    redis.execute_command("ACL SETUSER", user, *rules)  # type: ignore[no-untyped-call]


def _verified(url: str) -> str:
    """Add the options that check a TLS certificate, since by default Celery accepts any."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    options = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"} | dict(parse_qsl(parts.query))
    return parts._replace(query=urlencode(options, quote_via=quote)).geturl()
