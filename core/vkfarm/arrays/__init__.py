"""Array expressions are evaluated here, a block at a time. Only `syntax` can be imported without NumPy."""
