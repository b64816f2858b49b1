"""These queries keep the runs that search: tunings and bisections."""
