"""These modules talk to a running farm."""
