"""The tuner, the same on one machine and in the fleet: it says what to measure next, and is told the results."""
