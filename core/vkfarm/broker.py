"""Celery as the coordinator and the workers both use it: to carry job ids, and nothing that must not be lost."""

from celery import Celery

MEASURE_TASK = "vkfarm.measure"


def queue_name(pool_key: str) -> str:
    return f"vkfarm.pool.{pool_key}"


def celery_app(redis_url: str) -> Celery:
    app = Celery("vkfarm", broker=redis_url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        # With both of these, a busy device holds back no message that an idle one could take.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        # Postgres knows what is unsent, so a failed send is not repeated here.
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 10, "socket_connect_timeout": 5},
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app
