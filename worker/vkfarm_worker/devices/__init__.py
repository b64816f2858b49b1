"""These modules find, lock and check this host's devices."""
