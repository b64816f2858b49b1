"""The pages. Each has a `draw`, and takes all its choices from the URL."""
