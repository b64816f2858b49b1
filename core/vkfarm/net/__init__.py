"""These modules connect the services of a farm."""
