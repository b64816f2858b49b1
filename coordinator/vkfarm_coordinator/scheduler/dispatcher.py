"""The dispatcher sends job ids to the pools' queues, and sends again what was lost on the way."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from kombu.exceptions import ChannelError

from vkfarm.net import heartbeats, permits
from vkfarm.net.broker import MEASURE_TASK, celery_app, queue_name, redis_client, redis_errors
from vkfarm.store import jobs
from vkfarm.store.database import Database
from vkfarm.store.fleet.heartbeats import store_relayed

log = logging.getLogger(__name__)

BATCH = 500
OVERDUE = timedelta(seconds=3)
"""After this long, jobs that nobody has taken are sent again if their queue is too short to hold them."""
LONG_OVERDUE = timedelta(minutes=10)
"""After this long, jobs are sent again in any case, since newer messages may hide the loss."""
GRACE = timedelta(seconds=15)
"""After a start or an outage, which may have lost their heartbeats, workers have this long to renew their leases."""


class Dispatcher:
    def __init__(self, database: Database, redis_url: str) -> None:
        self._database = database
        self._celery, self._redis = celery_app(redis_url), redis_client(redis_url)
        self._next_sweep, self._has_heard_workers = 0.0, False

    def step(self) -> bool:
        if time.monotonic() >= self._next_sweep:
            try:
                self._sweep()
            finally:  # A sweep that waits long for Redis must not take every step.
                self._next_sweep = time.monotonic() + 1
        with self._database.statements() as connection:
            deliveries = jobs.take_unsent(connection, BATCH)
        if deliveries:
            with self._producer() as producer:
                for delivery in deliveries:
                    queue = queue_name(delivery.pool)
                    self._celery.send_task(
                        MEASURE_TASK, [delivery.id], queue=queue, priority=delivery.priority, producer=producer
                    )
        return len(deliveries) == BATCH

    def _sweep(self) -> None:
        is_after_outage, self._has_heard_workers = not self._has_heard_workers, False
        with redis_errors(), self._database.statements() as connection:
            # No lease ends before the heartbeats that wait in Redis have been stored.
            store_relayed(connection, heartbeats.collect(self._redis))
            if is_after_outage:
                jobs.extend_leases(connection, GRACE)
            self._has_heard_workers = True
            for job in jobs.expire_leases(connection):
                log.warning("run=%(run)d job=%(id)d lost its worker, and is %(state)s", job)
            late = jobs.overdue(connection, OVERDUE)
            # A job whose worker waits for a permit to claim it has left its queue, and is not lost.
            patience = LONG_OVERDUE if late and permits.are_exhausted(self._redis) else OVERDUE
        lengths = {pool: self._queued(pool) for pool in late}
        if not lengths:
            return
        with self._database.statements() as connection:
            # Counted after the queues, so that a job which is taken meanwhile does not look lost.
            for pool, fewest in jobs.overdue(connection, OVERDUE).items():
                jobs.mark_unsent(connection, pool, patience if lengths.get(pool, fewest) < fewest else LONG_OVERDUE)

    def _queued(self, pool: str) -> int:
        with self._producer() as producer:
            try:
                return int(producer.channel.queue_declare(queue_name(pool), passive=True).message_count)
            except ChannelError:  # on Redis, an empty queue does not exist
                return 0

    @contextmanager
    def _producer(self) -> Iterator[Any]:
        with redis_errors(), self._celery.producer_or_acquire() as producer:
            producer.connection.ensure_connection(max_retries=0)
            yield producer
