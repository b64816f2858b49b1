"""This package starts the child processes that load drivers. It imports only the standard library."""
