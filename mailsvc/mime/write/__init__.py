"""Turns a checked message into the bytes that go on the wire."""
