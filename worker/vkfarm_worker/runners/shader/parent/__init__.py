"""The parent decides what to ask the child and whom to blame. It loads no driver and no NumPy."""
