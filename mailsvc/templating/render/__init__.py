"""Rendering, in separate processes that limit a template's time and memory."""
