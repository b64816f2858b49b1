"""The queries behind the views. None reads more of the history than its page shows."""
