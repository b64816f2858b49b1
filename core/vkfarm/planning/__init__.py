"""Planning turns a run's two revisions into each pool's jobs."""
