"""Bisection, the same on one machine and in the fleet: it names the comparisons to make, and reads their reports."""
