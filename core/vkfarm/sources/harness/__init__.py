"""Harnesses: a repository's own benchmark programs, which are built and run by commands. See docs/harnesses.md."""
