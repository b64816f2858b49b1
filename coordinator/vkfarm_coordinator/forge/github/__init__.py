"""GitHub's REST API, webhooks and credentials are here."""
