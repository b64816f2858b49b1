"""These commands prepare this machine and run the farm's services on it."""
