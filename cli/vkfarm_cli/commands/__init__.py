"""A command parses its options, calls another package and prints. Heavy imports stay inside the functions."""
