"""Reads bounces and complaints: which message, which recipient, and what happened."""
