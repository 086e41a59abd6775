"""Bounce mailboxes: IMAP folders that bounces come back to, for providers that post no events."""
