"""Every page is built from these: markup, the theme, widgets, charts, forms and CSV files."""
