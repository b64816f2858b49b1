"""A harness is a repository's own benchmark program, which commands build and run.

See docs/reference/harnesses.md.
"""
