"""Each folder here is one source of benchmarks, and implements `base.BenchmarkSource`.

A new source is constructed in `planning.inputs.Project`. If it has a job of its own, that is listed in `jobs.AnyJob`,
and its runner in the worker's `runners.registry`.
"""
