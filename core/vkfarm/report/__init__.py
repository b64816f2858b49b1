"""A run's report, and the pure functions that word it."""
