"""Parses mail that another program wrote into a `Message`. Malformed input never raises."""

import re
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz

from mailsvc.mime.addresses import parse_addresses, spans, tidy_name, unquote
from mailsvc.mime.encoded_words import decode_words
from mailsvc.mime.media_types import guess_extension
from mailsvc.mime.read.parts import Field, Part, field_text, leaves, read_part
from mailsvc.mime.write.headers import ADDRESS_HEADERS, STRUCTURED_HEADERS, parameter_header
from mailsvc.model import limits
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.message import Address, Attachment, Message
from mailsvc.model.text import one_line

#: The start of the year 3000.
_LAST_SECOND = 32_503_680_000
_ID_CHARACTERS = 900
#: The id is indexed, and an entry of a PostgreSQL index holds at most 2,704 bytes.
_ID_BYTES = 2600
_ADDRESS_CHARACTERS = 200 * limits.RECIPIENTS
_BRACKETED = re.compile(r"<\s*+([^<>\s][^<>]*+)>")
_GROUP_NAME = re.compile(r'(?:"[^"]*+"|[^"<>@:(]++)\s*+:')
_LOOSE_MAILBOX = re.compile(r"""(?<![^\s<>(),;:"'])[^\s<>(),;:"'@]++@[^\s<>(),;"']++""")
#: Headers that are not custom: `Message`'s own fields, and trace, signature and MIME headers.
_NOT_CUSTOM = frozenset(
    b"arc-authentication-results arc-message-signature arc-seal authentication-results bcc cc "
    b"content-disposition content-id content-length content-transfer-encoding content-type date "
    b"delivered-to dkim-signature from message-id mime-version received received-spf reply-to "
    b"resent-bcc return-path subject to".split()
)


def read_message(data: bytes) -> Message:
    """All of a message. A missing sender or Message-ID is empty, and a missing date is 0."""
    root = read_part(data)
    bodies: dict[str, list[str]] = {"text/plain": [], "text/html": []}
    attachments = []
    for part in leaves(root):
        kind = part.media_type
        if kind.startswith("multipart/"):
            kind = "text/plain"  # Its parts could not be found.
        if kind in bodies and not part.is_file:
            bodies[kind].append(part.text())
        else:
            attachments.append(_attachment(part))
    text, html = ("\n".join(found) if found else None for found in bodies.values())
    summary = read_summary(root.fields, sender="", message_id="", date=0)
    return Message(
        sender=summary.sender,
        to=summary.to,
        cc=summary.cc,
        bcc=read_addresses(root.get_all(b"bcc")),
        reply_to=summary.reply_to,
        subject=summary.subject,
        text=text,
        html=html,
        headers=tuple(_custom(raw) for name, raw in root.fields if name not in _NOT_CUSTOM),
        attachments=tuple(attachments),
        message_id=summary.message_id,
        date=summary.date,
    )


def read_summary(fields: list[Field], *, sender: str, message_id: str, date: int) -> Message:
    """A message's main headers. The arguments stand in for those that cannot be read."""
    names = (b"from", b"to", b"cc", b"reply-to", b"subject", b"message-id", b"date")
    found: dict[bytes, list[str]] = {name: [] for name in names}
    for name, raw in fields:
        if name in found:
            found[name].append(field_text(raw))
    authors, to, cc, reply_to, subjects, ids, dates = found.values()
    subject = one_line(decode_words(subjects[0])) if subjects else ""
    written = _read_date(dates[0]) if dates else None
    return Message(
        sender=(read_addresses(authors) or (Address(sender),))[0],
        to=read_addresses(to),
        cc=read_addresses(cc),
        reply_to=read_addresses(reply_to),
        subject=subject[: limits.SUBJECT_CHARACTERS],
        message_id=next(filter(None, map(read_message_id, ids)), message_id),
        date=date if written is None else written,
    )


def read_addresses(values: Iterable[str]) -> tuple[Address, ...]:
    """The addresses that can be made out in some fields, up to the limit on recipients."""
    found: list[Address] = []
    remaining = _ADDRESS_CHARACTERS
    for whole in values:
        value, remaining = whole[:remaining], remaining - len(whole)
        try:
            grouped = ":" in value and ";" in value
            read = _salvage(value) if grouped else parse_addresses(value, "")
        except InvalidRequestError:
            read = _salvage(value)
        if '"=?' in value:
            # RFC 2047 §5 forbids an encoded word in quotes, but old clients write it.
            read = [Address(one.mailbox, tidy_name(decode_words(one.name))) for one in read]
        found += read
        if len(found) >= limits.RECIPIENTS or remaining <= 0:
            break
    return tuple(found[: limits.RECIPIENTS])


def read_message_id(value: str) -> str:
    """The first id in a field, in angle brackets, or nothing."""
    bracketed = _BRACKETED.search(value)
    bare = "".join((bracketed[1] if bracketed else value.strip("<> ")).split())
    bare = bare[:_ID_CHARACTERS].encode()[:_ID_BYTES].decode(errors="ignore")
    return f"<{bare}>" if bare else ""


def _salvage(value: str) -> list[Address]:
    """Takes a list apart, so that a group or one bad entry does not hide the rest."""
    found: list[Address] = []
    for count, (start, end) in enumerate(spans(value)):
        if count > 2 * limits.RECIPIENTS:
            break
        piece = value[start:end].strip()[:2000]
        if "@" not in piece:
            continue
        if group := _GROUP_NAME.match(piece):
            piece = piece[group.end() :]
        try:
            found += parse_addresses(piece, "")
        except InvalidRequestError:
            name, bracket, rest = piece.rpartition("<")
            if mailbox := _LOOSE_MAILBOX.search(rest):
                name = decode_words(unquote(name.strip())) if bracket else ""
                found.append(Address(mailbox[0][:254], tidy_name(name)))
    return found


def _read_date(value: str) -> int | None:
    try:
        parsed = parsedate_tz(value[:200])
        # With no zone, `mktime_tz` would use this machine's.
        seconds = mktime_tz((*parsed[:9], parsed[9] or 0)) if parsed else -1
    except (ValueError, OverflowError, IndexError):
        return None
    return seconds * SECOND if 0 <= seconds < _LAST_SECOND else None


def _custom(raw: bytes) -> tuple[str, str]:
    name, value = raw.partition(b":")[0].rstrip().decode(), field_text(raw)
    if name.lower() in STRUCTURED_HEADERS or name.lower() in ADDRESS_HEADERS:
        return name, value
    return name, one_line(decode_words(value))


def _attachment(part: Part) -> Attachment:
    parameters = [(key, value) for key, value in part.parameters().items() if key != "name"]
    return Attachment(
        filename=part.filename or "attachment" + guess_extension(part.media_type),
        content_type=field_text(parameter_header("", part.media_type, parameters).encode()),
        content=part.content(),
        content_id=read_message_id(part.get(b"content-id"))[1:-1] or None,
    )
