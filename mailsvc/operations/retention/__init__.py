"""Retention: deleting what is past its time."""
