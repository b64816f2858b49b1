"""The one-machine stack starts and supervises Postgres, Redis and the services."""
