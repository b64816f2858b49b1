"""These queries cover the fleet: its pools, devices, queues and credentials."""
