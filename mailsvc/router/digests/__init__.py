"""Digests: notifications that are collected for a time, and sent as one message.

`schedule` says when a window closes, `windows` opens and lists windows, and `closing` closes one.
A window is a batch that still takes deliveries, so its job is an ordinary one of `dispatch`.
"""
