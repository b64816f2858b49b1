"""The harness runner builds and runs a repository's own benchmark programs, in a sandbox."""
