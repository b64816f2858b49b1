"""These queries feed the dashboard. None reads more of the history than its page shows."""
