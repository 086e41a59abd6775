"""The text part that is derived from a message's HTML. Start at `derive`."""
