"""Each module here draws one section of a page, or computes what that section shows."""
