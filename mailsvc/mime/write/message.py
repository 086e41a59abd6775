"""Turns a checked message into the bytes that go on the wire.

The fullest nesting is mixed(alternative(text, related(html, images)), attachments), and a level
with one part is left out. The same message always gives the same bytes.
"""

import hashlib
import re
from urllib.parse import quote

from mailsvc.mime.addresses import parse_addresses
from mailsvc.mime.media_types import UNKNOWN, split_type
from mailsvc.mime.transfer_encodings import as_seven_bit, encode_base64, encode_text
from mailsvc.mime.write.headers import (
    ADDRESS_HEADERS,
    address_header,
    custom_header,
    date_header,
    parameter_header,
    text_header,
)
from mailsvc.model.message import Attachment, Message

#: A MIME entity, as chunks: its headers with the empty line after them, then its body.
_Part = list[bytes]
#: Starting at the colon lets the search skip ahead, which is many times as fast.
_CID_URL = re.compile(r':(?<=(?i:cid):)[^\s"<>]+')


def compose(message: Message, *, ascii_only: bool = False) -> bytes:
    """The whole message, with CRLF line ends and 7-bit bodies. `bcc` is in no header.

    `ascii_only` rewrites non-ASCII mailboxes in headers, for a server that lacks SMTPUTF8.
    """
    return b"".join([_headers(message, ascii_only).encode(), *_content(message)])


def needs_smtputf8(message: Message) -> bool:
    """Whether a non-ASCII mailbox stands in a header (RFC 6532)."""
    addresses = [message.sender, *message.to, *message.cc, *message.reply_to]
    for name, value in message.headers:
        if name.lower() in ADDRESS_HEADERS:
            addresses += parse_addresses(value, name)
    return not all(address.mailbox.isascii() for address in addresses)


def with_placement(message: Message) -> list[tuple[Attachment, bool]]:
    """Each attachment, and whether it goes inline."""
    has_ids = any(attachment.content_id for attachment in message.attachments)
    references = " ".join(set(_CID_URL.findall(message.html))) if message.html and has_ids else ""
    return [(attachment, _is_among(references, attachment)) for attachment in message.attachments]


def _headers(message: Message, ascii_only: bool) -> str:
    lines = [address_header("From", (message.sender,), ascii_only=ascii_only)]
    for name, addresses in (("To", message.to), ("Cc", message.cc), ("Reply-To", message.reply_to)):
        if addresses:
            lines.append(address_header(name, addresses, ascii_only=ascii_only))
    if not message.to and not message.cc:
        # Filters distrust mail that names nobody (RFC 5322 §A.1.3).
        lines.append("To: undisclosed-recipients:;\r\n")
    lines.append(text_header("Subject", message.subject))
    dated = False
    for name, value in message.headers:
        dated = dated or name.lower() == "date"
        lines.append(custom_header(name, value, ascii_only=ascii_only))
    if not dated:
        lines.append(date_header(message.date))
    lines.append(f"Message-ID: {message.message_id}\r\nMIME-Version: 1.0\r\n")
    return "".join(lines)


def _content(message: Message) -> _Part:
    text, html, seed = message.text, message.html, message.message_id
    if not message.attachments and not (text and html):
        subtype = "html" if html else "plain"
        return _text_part(subtype, html or text or "", ends_message=True)
    images: list[_Part] = []
    files: list[_Part] = []
    for attachment, inline in with_placement(message):
        (images if inline else files).append(_attachment_part(attachment, inline))
    bodies = [_text_part("plain", text or "")] if text or not html else []
    if html:
        # RFC 2387 §3.1: `type` names the root part.
        related = [_text_part("html", html), *images]
        bodies.append(_multipart('related; type="text/html"', related, seed))
    return _multipart("mixed", [_multipart("alternative", bodies, seed), *files], seed)


def _is_among(references: str, attachment: Attachment) -> bool:
    """Whether the HTML refers to the attachment. If not it goes as a file, or clients hide it."""
    content_id = attachment.content_id
    if not references or not content_id:
        return False
    # RFC 2392 §2: a cid: URL may be percent-encoded.
    spellings = (content_id, quote(content_id, safe=""), content_id.replace("&", "&amp;"))
    either = "|".join(map(re.escape, spellings))
    return bool(re.search(rf":(?:{either})(?![\w.@%+-])", references))


def _text_part(subtype: str, text: str, *, ends_message: bool = False) -> _Part:
    encoding, body = encode_text(text, ends_message=ends_message)
    head = (
        f"Content-Type: text/{subtype}; charset=utf-8\r\n"
        f"Content-Transfer-Encoding: {encoding}\r\n\r\n"
    )
    return [head.encode(), *body]


def _attachment_part(attachment: Attachment, inline: bool) -> _Part:
    media_type, parameters = split_type(attachment.content_type) or (UNKNOWN, [])
    body = None
    if media_type.startswith(("message/", "multipart/")):
        # RFC 2045 §6.4 forbids encoding these. One that needs it goes as a file, bytes intact.
        if media_type.startswith("message/") or "boundary" in dict(parameters):
            body = as_seven_bit(attachment.content)
        if body is None:
            media_type, parameters = UNKNOWN, []
    disposition = "inline" if inline else "attachment"
    head = [
        parameter_header("Content-Type", media_type, parameters),
        parameter_header("Content-Disposition", disposition, [("filename", attachment.filename)]),
        f"Content-ID: <{attachment.content_id}>\r\n" if attachment.content_id else "",
        f"Content-Transfer-Encoding: {'base64' if body is None else '7bit'}\r\n\r\n",
    ]
    return ["".join(head).encode(), *(encode_base64(attachment.content) if body is None else body)]


def _multipart(subtype: str, parts: list[_Part], seed: str) -> _Part:
    if len(parts) == 1:
        return parts[0]
    boundary = _boundary(subtype + seed, parts)
    delimiter = b"\r\n--%b\r\n" % boundary
    head = b'Content-Type: multipart/%b;\r\n boundary="%b"\r\n' % (subtype.encode(), boundary)
    chunks = [head]
    for part in parts:
        # The first delimiter's CRLF is the empty line that ends the headers.
        chunks.append(delimiter)
        chunks += part
    chunks.append(b"\r\n--%b--\r\n" % boundary)
    return chunks


def _boundary(seed: str, parts: list[_Part]) -> bytes:
    """A boundary that occurs in no part. Chunks end at line ends, so it cannot span two."""
    digest = hashlib.blake2s(seed.encode(), digest_size=12)
    while True:
        boundary = b"=_" + digest.hexdigest().encode()
        if not any(boundary in chunk for part in parts for chunk in part):
            return boundary
        # Hash the content in. It cannot contain its own hash, so the next boundary will do.
        for part in parts:
            for chunk in part:
                digest.update(chunk)
