"""Webhooks: tells the application's endpoints what happens to its mail."""
