"""Array expressions, evaluated a block at a time."""
