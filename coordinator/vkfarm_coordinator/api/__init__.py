"""The HTTP application and its basic routes are here."""
