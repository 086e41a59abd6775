"""The events that vendors post: one reader for each, with the same shape.

`vendors` gives a kind its event settings and its hook, and imports a reader on first use.
"""
