"""Clocks, temperature, throttling and other users of a GPU. They are only read, and any may be missing."""
