"""Reads mail that another program wrote."""
