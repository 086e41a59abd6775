"""Fits a message to an API: who goes in which field, and whether the content would survive.

Some APIs take fields rather than MIME, and build a message of their own. Whatever that would lose
raises `UnsupportedError`, so that another provider is tried.
"""

import binascii
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import msgspec

from mailsvc.mime.addresses import address_key
from mailsvc.mime.encoded_words import decode_words, opens_encoded_word
from mailsvc.mime.read.message import read_addresses
from mailsvc.mime.read.parts import Field, Part, between_delimiters, read_part
from mailsvc.mime.transfer_encodings import CHUNK
from mailsvc.model import limits
from mailsvc.model.message import Address
from mailsvc.providers.contract import Outgoing

_BODIES = ("text/plain", "text/html")
_MULTIPARTS = ("multipart/mixed", "multipart/alternative", "multipart/related")
_ENCODINGS = ("", "7bit", "8bit", "binary", "base64", "quoted-printable")
_MOST_DEPTH = 5
_MOST_PARTS = 2 * limits.ATTACHMENTS


class UnsupportedError(Exception):
    """The API can't send this mail unchanged. The message completes "VENDOR cannot carry …"."""


@dataclass(frozen=True, slots=True)
class RecipientFields:
    to: list[Address]
    cc: list[Address]
    bcc: list[Address]


def split_recipients(mail: Outgoing) -> RecipientFields:
    """Puts each of this attempt's recipients in one field. Anyone not in To or Cc goes in Bcc."""
    waiting = {address_key(mailbox): mailbox for mailbox in mail.recipients}

    def take(named: Iterable[Address]) -> list[Address]:
        found = ((waiting.pop(address_key(one.mailbox), None), one.name) for one in named)
        return [Address(mailbox, name) for mailbox, name in found if mailbox]

    to, cc = take(mail.message.to), take(mail.message.cc)
    return RecipientFields(to, cc, [Address(mailbox) for mailbox in waiting.values()])


def base64_pieces(data: bytes) -> Iterator[bytes]:
    """In pieces, so that a thread that encodes a large message keeps giving up the GIL."""
    for start in range(0, len(data), CHUNK):
        yield binascii.b2a_base64(data[start : start + CHUNK], newline=False)


def base64_json(data: bytes) -> msgspec.Raw:
    text = bytearray(b'"')
    for piece in base64_pieces(data):  # A join would hold all of it twice.
        text += piece
    text += b'"'
    return msgspec.Raw(text)


def has_senders_signature(fields: list[Field]) -> bool:
    """Whether relayed mail came with a DKIM signature. Our own is always the first field."""
    return any(name == b"dkim-signature" for name, _ in fields[1:])


def single_headers(mail: Outgoing) -> dict[str, str]:
    """The custom headers, for an API that takes them as an object."""
    seen = set()
    for name, _ in mail.message.headers:
        if name.lower() in seen:
            raise UnsupportedError(f"the header {name} more than once")
        seen.add(name.lower())
    return dict(mail.message.headers)


def check_expressible_as_fields(mail: Outgoing) -> None:
    """Raises unless a message built from the fields of `mail.message` would read as `mail.data`."""
    message, root = mail.message, read_part(mail.data)
    if has_senders_signature(root.fields):
        raise UnsupportedError("a message that its sender has signed with DKIM")
    bodies = list(_bodies(root, ()))
    kinds = [part.media_type for part, _ in bodies]
    if len(set(kinds)) < len(kinds) or (len(bodies) == 2 and not _are_alternatives(bodies)):
        raise UnsupportedError("a message with several bodies, one after another")
    for part, _ in bodies:
        text = message.html if part.media_type == "text/html" else message.text
        if text and "\ufffd" in text and "\ufffd".encode() not in part.content():
            raise UnsupportedError("a body that is not in the character set that it names")
    if not message.text and not message.html:
        raise UnsupportedError("a message with no text or HTML body")
    if "," in (author := ",".join(root.get_all(b"from"))) and len(read_addresses([author])) > 1:
        raise UnsupportedError("a message with several From addresses")
    if len(decode_words(root.get(b"subject"))) > limits.SUBJECT_CHARACTERS:
        raise UnsupportedError(f"a subject of over {limits.SUBJECT_CHARACTERS} characters")
    if opens_encoded_word(message.subject):
        raise UnsupportedError("a subject that a reader would decode (=?…?=)")


_Placed = tuple[Part, tuple[Part, ...]]


def _bodies(part: Part, parents: tuple[Part, ...]) -> Iterator[_Placed]:
    """Each text or HTML body, with the multiparts that it is in. It checks every part."""
    kind = part.media_type
    if kind.startswith("multipart/"):
        if kind not in _MULTIPARTS or (parents and part.is_file):
            raise UnsupportedError(f"a {kind} part")
        children = list(islice(between_delimiters(part), _MOST_PARTS + 1))
        if not 0 < len(children) <= _MOST_PARTS or len(parents) == _MOST_DEPTH:
            raise UnsupportedError(f"a {kind} part that is malformed, or has too much in it")
        for child in children:
            yield from _bodies(read_part(child), (*parents, part))
        return
    if (encoding := part.get(b"content-transfer-encoding").lower()) not in _ENCODINGS:
        raise UnsupportedError(f"a part in the encoding {encoding[:40]}")
    if kind in _BODIES and not part.is_file:
        if part.parameters().get("format", "").lower() == "flowed":
            raise UnsupportedError("text with format=flowed")
        yield part, parents
    elif not parents or parents[-1].media_type == "multipart/alternative":
        raise UnsupportedError(f"{kind} as a body of the message")
    elif part.get(b"content-location") and not part.get(b"content-id"):
        raise UnsupportedError("a part that the HTML finds by Content-Location")


def _are_alternatives(bodies: list[_Placed]) -> bool:
    (_, first), (_, second) = bodies
    shared = [one for one, other in zip(first, second, strict=False) if one is other]
    return shared[-1].media_type == "multipart/alternative"
