"""A bisection names the comparisons to make and reads their reports, on one machine or in the fleet."""
