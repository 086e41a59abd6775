"""Prepares a message that came in over SMTP to be passed on, with as few changes as can be.

Every line end becomes CRLF before anything is read. So the next server sees the lines that were
checked here, and no `<LF>.<LF>` or `<CR>.<CR>` can escape dot-stuffing and end DATA early there
("SMTP smuggling"). A message that keeps to RFC 5321 §2.3.8 is untouched by this.
"""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from mailsvc.mime.addresses import ascii_domain, parse_address
from mailsvc.mime.encoded_words import decode_words
from mailsvc.mime.read.message import read_addresses, read_message_id, read_summary
from mailsvc.mime.read.parts import HEADER_BYTES, Field, field_text, split_header
from mailsvc.mime.transfer_encodings import line_chunks
from mailsvc.mime.write.headers import address_header, date_header, structured_header
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.message import Address, Message
from mailsvc.model.text import one_line

_OPTION = b"x-mailsvc-"
_BLIND = (b"bcc", b"resent-bcc")
_SENDERS = (b"from", b"sender", b"resent-from", b"resent-sender")
_TAGS = (b"x-tags", b"x-metadata")
_PRIVATE_LINE = re.compile(rb"^(?:(?:resent-)?bcc|x-mailsvc-[!-9;-~]*+)[ \t]*+:", re.I | re.M)
#: Several CRs come from a program that turned LF to CRLF twice.
_LINE_END = re.compile(rb"\r{0,8}\n")
#: What a file puts before a message: a byte order mark, or an mbox's `From ` lines.
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?:>?From (?![ \t]*+:)[^\r\n]*+(?:\r*+\n|\r)){0,10}")
_BARE_CR = re.compile(rb"\r(?!\n)")


@dataclass(frozen=True, slots=True)
class Relayed:
    #: The message to relay.
    data: bytes
    #: Its main headers, with no content.
    message: Message
    #: The X-Mailsvc-* headers, by their whole names in lower case.
    options: dict[str, str]
    #: The Received headers that it came with. A loop shows in their number (RFC 5321 §6.3).
    hops: int
    #: The headers that say whom it is from, and those that hold tags.
    headers: tuple[tuple[str, str], ...] = ()


def prepare_relayed(
    data: bytes,
    *,
    received: str,
    email_id: str,
    envelope_sender: str,
    now: int,
    default_sender: str | None = None,
    smtputf8: bool = False,
) -> Relayed:
    """Adds Received and a missing From, Message-ID or Date, and removes Bcc and X-Mailsvc-*."""
    data = _with_crlf(_without_preamble(data))
    fields, body_start = split_header(data)
    _check_header(data, fields, body_start)
    fields = [field for field in fields if not _is_blank(*field)]
    if all(name != b"from" for name, _ in fields):
        fields.insert(0, _from_field(envelope_sender, default_sender))
    kept, options, hops = [], {}, 0
    present = set()
    for name, raw in fields:
        if name.startswith(_OPTION):
            options[name.decode()] = one_line(decode_words(field_text(raw)))
        elif name not in _BLIND:
            kept.append(raw)
            present.add(name)
            hops += name == b"received"
    added = [_received_header(received)]
    message_id = ""
    if b"message-id" not in present:
        message_id = f"<{email_id}@{_id_domain(fields, envelope_sender)}>"
        added.append(f"Message-ID: {message_id}\r\n")
    if b"date" not in present:
        added.append(date_header(now))
    message = read_summary(fields, sender=envelope_sender, message_id=message_id, date=now)
    if not message.sender.mailbox:
        message = replace(message, sender=_default(default_sender))
    # Go's client declares it for all mail. Passing it on without need could only cause a bounce.
    message = replace(message, smtputf8=smtputf8 and not data.isascii())
    pieces = ["".join(added).encode(), *kept]
    if body_start < len(data) or data.endswith(b"\r\n\r\n"):
        # The empty line is written even where the client forgot it, as other relays do.
        pieces += (b"\r\n", *line_chunks(data, body_start))
    headers = [(name.decode(), field_text(raw)) for name, raw in fields if name in _SENDERS]
    headers += [(n.decode(), decode_words(field_text(raw))) for n, raw in fields if n in _TAGS]
    return Relayed(b"".join(pieces), message, options, hops, tuple(headers))


def _without_preamble(data: bytes) -> bytes:
    """With no header after it, a line that starts with `From ` is the message's own text."""
    preamble = _PREAMBLE.match(data)
    if preamble and preamble[0] and split_header(data, preamble.end())[0]:
        return data[preamble.end() :]
    return data


def _from_field(envelope_sender: str, default_sender: str | None) -> Field:
    author = Address(envelope_sender) if envelope_sender else _default(default_sender)
    return b"from", address_header("From", (author,)).encode()


def _default(sender: str | None) -> Address:
    if not sender:
        raise _malformed("it names no sender, in From or in the envelope, and there is no default")
    return parse_address(sender, "from")


def _with_crlf(data: bytes) -> bytes:
    if data.endswith(b"\r\n") and all(map(_has_only_crlf, line_chunks(data))):
        return data
    if data.find(b"\n", 0, len(data) - 1) < 0:
        data = data.removesuffix(b"\n").replace(b"\r", b"\n")  # CR is this client's line end.
    data = b"".join([_LINE_END.sub(b"\r\n", chunk) for chunk in line_chunks(data)])
    # A stray CR inside a field must not start another field.
    _, body_start = split_header(data)
    chunks = [_BARE_CR.sub(b" ", data[:body_start])]
    chunks += (_BARE_CR.sub(b"\r\n", chunk) for chunk in line_chunks(data, body_start))
    if not chunks[-1].endswith(b"\r\n"):
        chunks.append(b"\r\n")
    return b"".join(chunks)


def _has_only_crlf(chunk: bytes) -> bool:
    return chunk.replace(b"\r", b"").replace(b"\n", b"\r\n") == chunk


def _check_header(data: bytes, fields: list[Field], body_start: int) -> None:
    if data.endswith(b"\r\n\r\n", 0, body_start) and body_start < HEADER_BYTES:
        return
    end = data.find(b"\r\n\r\n", max(body_start - 2, 0))
    end = len(data) if end < 0 else end
    if fields and end >= HEADER_BYTES - 4:
        raise _malformed(f"its header section is over {HEADER_BYTES // 1024} KiB")
    if _PRIVATE_LINE.search(data, body_start, end):
        # If this line were taken as the start of the body, a Bcc below it would be shown to all.
        line = data.count(b"\n", 0, body_start) + 1
        raise _malformed(f"line {line} stands among the headers, but is not one")


def _is_blank(name: bytes, raw: bytes) -> bool:
    """An empty From, Message-ID or Date counts as a missing one."""
    if name == b"message-id":
        return not read_message_id(field_text(raw))
    return name in (b"from", b"date") and not field_text(raw)


def _received_header(received: str) -> str:
    # It quotes the client's HELO name, which can hold anything.
    if not (received.isascii() and received.isprintable()):
        received = re.sub(r"[^ -~]", "?", " ".join(received.split()))
    header = structured_header("Received", received)
    return header or "Received: " + "\r\n ".join(word[:255] for word in received.split()) + "\r\n"


def _id_domain(fields: list[Field], envelope_sender: str) -> str:
    authors = read_addresses(field_text(raw) for name, raw in fields if name == b"from")
    for mailbox in (*(author.mailbox for author in authors), envelope_sender):
        try:
            return ascii_domain(mailbox.rpartition("@")[2], "from")
        except InvalidRequestError:
            continue
    return "localhost"


def _malformed(cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"message: {cause}")
