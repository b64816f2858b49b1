"""A worker opens a connection to Postgres under a permit, so that a fleet does not rush in at once.

A coordinator issues a few permits at a time, and replaces each when it comes back or lapses. They only set the pace:
a worker goes ahead without one if no coordinator runs, or if Redis fails.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis import Redis, RedisError

from vkfarm.net.broker import PERMITS, redis_client

FREE, RETURNED, ISSUER = (PERMITS + name for name in ("free", "returned", "issuer"))
_ISSUED = "vkfarm.issued-permits"
PERMIT_LIFETIME = 15
"""A permit that has not come back after this many seconds is replaced."""
ISSUER_LIFETIME = 30
"""Workers queue for this many seconds after a coordinator last showed itself."""
_LONGEST_BLOCK = 60


class PermitQueue:
    """A worker waits in this queue, which Redis serves in the order of arrival."""

    def __init__(self, redis_url: str) -> None:
        self._redis = redis_client(redis_url)
        self._blocking = redis_client(redis_url, timeout=_LONGEST_BLOCK + 5)

    @contextmanager
    def permit(self) -> Iterator[None]:
        taken = None
        with suppress(RedisError):
            while not taken and self._redis.exists(ISSUER):
                taken = self._blocking.brpop([FREE], _LONGEST_BLOCK)
        try:
            yield
        finally:
            if taken:
                with suppress(RedisError):
                    self._redis.sadd(RETURNED, taken[1])


def announce_issuer(redis: Redis) -> None:
    redis.set(ISSUER, "", ex=ISSUER_LIFETIME)


def issue(redis: Redis, total: int) -> None:
    """Renew the free permits, so that with those in use there are `total`."""
    pipeline = redis.pipeline()
    pipeline.lrange(FREE, 0, -1)
    pipeline.smembers(RETURNED)
    pipeline.time()
    pipeline.delete(FREE, RETURNED)
    free, returned, (now, _), _ = pipeline.execute()
    if free or returned:
        redis.zrem(_ISSUED, *free, *returned)
    redis.zremrangebyscore(_ISSUED, "-inf", now - PERMIT_LIFETIME)
    if fresh := {secrets.token_hex(8): now for _ in range(total - redis.zcard(_ISSUED))}:
        redis.zadd(_ISSUED, fresh)
        redis.lpush(FREE, *fresh)


def are_exhausted(redis: Redis) -> bool:
    """Return whether workers may be waiting for permits."""
    return bool(redis.exists(ISSUER)) and not redis.exists(FREE)
