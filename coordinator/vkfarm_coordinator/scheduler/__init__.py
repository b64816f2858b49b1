"""The scheduler plans posted runs and sends their jobs to the pools."""
