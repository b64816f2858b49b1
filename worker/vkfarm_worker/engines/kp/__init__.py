"""The `kp` engine runs plans through Kompute's Python module."""
