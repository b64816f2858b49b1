"""Each module here is one page. It has a `draw`, and takes all its choices from the URL."""
