"""The sources of benchmarks. Each folder is one source, and implements the interface in `base`."""
