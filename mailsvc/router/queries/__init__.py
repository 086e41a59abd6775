"""The router's SQL."""
