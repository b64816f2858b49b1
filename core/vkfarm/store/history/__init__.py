"""These queries cover the main branch: its order, its regressions and the runs that the farm posts for it."""
