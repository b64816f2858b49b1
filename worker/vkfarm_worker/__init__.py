"""The worker finds a host's devices, and runs jobs on them for a farm or for a local run."""
