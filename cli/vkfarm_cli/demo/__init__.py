"""The demo's sample history and recorded results are here."""
