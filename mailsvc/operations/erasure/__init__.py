"""Erasure: deleting all that is held on one person."""
