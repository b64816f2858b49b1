"""Planning resolves a run's inputs (`inputs`) and asks each source of benchmarks for its jobs (`prepare`)."""
