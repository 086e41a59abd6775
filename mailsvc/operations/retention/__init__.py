"""Retention: `prune` deletes expired rows, and `schedule` decides when."""
