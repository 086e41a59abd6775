"""Erasure: deleting all data on one address or recipient. Start at `erase`."""
