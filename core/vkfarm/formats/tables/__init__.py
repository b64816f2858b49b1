"""The one reader for tables: `grid` finds their cells, `columns` their meaning, and `reader` their rows."""
