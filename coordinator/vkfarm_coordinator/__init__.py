"""The coordinator serves the HTTP API, mirrors repositories, plans runs and reports on them."""
