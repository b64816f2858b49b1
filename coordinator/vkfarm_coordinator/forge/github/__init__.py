"""This package binds the bot to GitHub: its REST API, payloads, credentials and webhooks."""
