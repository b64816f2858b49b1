"""Parsers for the output that is particular to one tool."""
