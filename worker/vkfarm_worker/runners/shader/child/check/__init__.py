"""This package decides whether a plan's outputs are right. `checker.py` is the way in."""
