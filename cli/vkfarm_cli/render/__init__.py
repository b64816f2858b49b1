"""Reports and progress are drawn on the terminal here."""
