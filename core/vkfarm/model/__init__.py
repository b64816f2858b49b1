"""The records that every other package shares. They are plain data, and do no I/O."""
