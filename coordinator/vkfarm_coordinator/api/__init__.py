"""This package holds the HTTP application and its basic routes."""
