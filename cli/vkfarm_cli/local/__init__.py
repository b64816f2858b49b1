"""The local runner plans and measures on this machine's own devices, with no servers."""
