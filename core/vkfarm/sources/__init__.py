"""Each folder here is one source of benchmarks."""
