"""Counts of what happened to mail, for the console's overview and for Prometheus."""
