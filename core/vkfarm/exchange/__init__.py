"""Results and work that cross the farm's edge: run files, bundles and pasted tables."""
