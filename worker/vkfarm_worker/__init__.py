"""The worker: devices, engines, measuring and the Celery task."""
