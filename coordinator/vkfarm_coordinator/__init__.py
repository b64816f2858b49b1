"""The coordinator: the HTTP API, git mirrors and scheduling."""
