"""A worker that keeps no connection to Postgres leaves its heartbeats in Redis, for the coordinator to store."""

from contextlib import suppress

from pydantic import ValidationError
from redis import Redis

from vkfarm.model.heartbeat import Beat
from vkfarm.net.broker import HEARTBEATS

MOST_OF_A_ROLE = 10_000
"""One collection takes at most this many of a role's heartbeats."""


def post(redis: Redis, role: str, beat: Beat) -> None:
    """Add the heartbeat to its role's set. Equal ones merge, so the set stays small while no coordinator runs."""
    redis.sadd(HEARTBEATS + role, beat.model_dump_json())


def collect(redis: Redis) -> list[tuple[str, Beat]]:
    """Remove and return the heartbeats, each with the role that sent it. Those that cannot be read are dropped."""
    keys, pipeline = list(redis.scan_iter(f"{HEARTBEATS}*", count=1000)), redis.pipeline(transaction=False)
    for key in keys:
        pipeline.execute_command("SPOP", key, MOST_OF_A_ROLE, NEVER_DECODE=True)  # type: ignore[no-untyped-call]
    beats = []
    for key, messages in zip(keys, pipeline.execute(), strict=True):
        for message in messages:
            with suppress(ValidationError):
                beats.append((key.removeprefix(HEARTBEATS), Beat.model_validate_json(message)))
    return beats
