"""Limits such as `5/h`, for each recipient and channel. What is over one is folded into a digest.

A *period* starts at the first send that is counted. `definition` has the arithmetic that `decide`
uses, and `periods` stores the counts.
"""
