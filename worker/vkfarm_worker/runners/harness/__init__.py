"""Building and running a repository's own benchmark programs, in a sandbox."""
