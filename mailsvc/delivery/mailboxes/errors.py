"""What can go wrong with a mailbox. These are apart from `imap.py`, which is slow to import."""


class MailboxError(Exception):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        #: What to change.
        self.hint = hint


class RefusedError(MailboxError):
    """The server said no to one command, and the connection is still good."""


class LeaseLostError(Exception):
    """Another process has taken over the reading."""
