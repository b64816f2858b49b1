"""These modules add, move and remove repositories, and keep in the database what a mirror must not lose."""
