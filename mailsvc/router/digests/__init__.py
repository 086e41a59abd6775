"""Digests: notifications that are collected for a time, and sent as one message."""
