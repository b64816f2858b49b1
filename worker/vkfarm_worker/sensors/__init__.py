"""Sensors read a GPU's clocks, temperature, throttling and other users. They change nothing, and may be missing."""
