"""These small helpers know nothing of benchmarks."""
