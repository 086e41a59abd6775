"""A message that has been checked: everything that goes on the wire, fixed at accept."""

from msgspec import Struct


class Address(Struct, frozen=True):
    #: `local@domain` as it goes in the envelope: the local part as typed, the domain in ASCII.
    mailbox: str
    name: str = ""

    @property
    def domain(self) -> str:
        return self.mailbox.rpartition("@")[2]


class Attachment(Struct, frozen=True):
    filename: str
    #: With its parameters, such as `text/calendar; method=REQUEST`.
    content_type: str
    content: bytes
    #: Without angle brackets.
    content_id: str | None = None


class Message(Struct, frozen=True, kw_only=True):
    sender: Address
    to: tuple[Address, ...] = ()
    cc: tuple[Address, ...] = ()
    bcc: tuple[Address, ...] = ()
    reply_to: tuple[Address, ...] = ()
    subject: str = ""
    text: str | None = None
    html: str | None = None
    #: Custom headers, as (name, value) before any encoding.
    headers: tuple[tuple[str, str], ...] = ()
    attachments: tuple[Attachment, ...] = ()
    #: With angle brackets.
    message_id: str
    #: The instant of the `Date` header.
    date: int
    #: It came by SMTP, from a client that declared its headers to be in UTF-8 (RFC 6531 §3.4).
    smtputf8: bool = False
