"""Reads a bounce (RFC 3464) or a complaint (RFC 5965): which message, who, and what happened."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from mailsvc.mime.bounces.evidence import is_inconclusive, shows_dead_mailbox
from mailsvc.mime.bounces.findings import Finding, as_detail, mailbox_in, statuses_in
from mailsvc.mime.bounces.free_form import read_notice, words_by_address
from mailsvc.mime.read.message import read_addresses, read_message_id
from mailsvc.mime.read.parts import HEADER_BYTES, Part, leaves, read_part, split_header
from mailsvc.mime.text.derive import text_from_html
from mailsvc.model import limits

_MOST_IDS = 10
_MOST_BLOCKS = 2 * limits.RECIPIENTS
#: The `global` types are for international mail (RFC 6533).
_STATUS_TYPES = ("message/delivery-status", "message/global-delivery-status")
_ORIGINAL_TYPES = (
    "message/global",
    "message/global-headers",
    "message/rfc822",
    "message/rfc822-headers",
    "text/rfc822-headers",
)
#: Not `not-spam` (RFC 6430), `auth-failure` (RFC 6591) or `virus`, which are not complaints.
_COMPLAINTS = ("abuse", "fraud", "opt-out", "other")
#: What a server writes when it has not understood the reply that it quotes.
_VAGUE_STATUSES = ("", "5.0.0")
_QUOTED_ID = re.compile(r"^[> \t]{0,9}message-id:\s{0,20}(<[^<>\s]{1,900}>)", re.I | re.M)
#: Only the human-readable part says which command was refused.
_AT_MAIL_FROM = re.compile(r"(?:after|reply\s++to)\s++(?:pipelined\s++)?MAIL\s++FROM", re.I)
#: Four bytes of UTF-8, in quoted-printable.
_MOST_BYTES_A_CHARACTER = 12
_ESCAPED = re.compile(r"\\x\{([0-9A-Fa-f]{2,5}|10[0-9A-Fa-f]{4})\}")


@dataclass(frozen=True, slots=True)
class BounceReport:
    #: Candidates for the original's Message-ID, in angle brackets, likeliest first. May be empty.
    message_ids: tuple[str, ...]
    findings: tuple[Finding, ...]
    #: Where the addresses were guessed: what to record if none of them is a recipient.
    fallback: Finding | None = None


def read_report(data: bytes) -> BounceReport | None:
    """None for anything else, such as an out-of-office reply or a bounce that someone forwards."""
    root = read_part(data)
    parts = leaves(root)
    originals = [read_part(p.content().lstrip()) for p in parts if p.media_type in _ORIGINAL_TYPES]
    statuses = [part for part in parts if part.media_type in _STATUS_TYPES]
    feedback = [part for part in parts if part.media_type == "message/feedback-report"]
    text = _text(parts)
    blocks = islice((block for part in statuses for block in _blocks(part)), _MOST_BLOCKS)
    findings: list[Finding]
    fallback = None
    if feedback:
        findings = _complaints(next(_blocks(feedback[0]), feedback[0]), originals)
    elif recipients := [block for block in blocks if block.get(b"action")]:
        findings = _deliveries(recipients, text)
    elif not (findings := _outlook_complaints(root, originals)):
        findings, fallback = read_notice(root, text)
    if not findings:
        return None
    unique = tuple(dict.fromkeys(findings))[: limits.RECIPIENTS]
    return BounceReport(_message_ids(root, originals, text), unique, fallback)


def _text(parts: list[Part]) -> str:
    plain = [_start(p) for p in parts if p.media_type.startswith(("text/plain", "multipart/"))]
    if plain:
        return "\n".join(plain)[:HEADER_BYTES]
    html = next((_start(part) for part in parts if part.media_type == "text/html"), "")
    return text_from_html(html) if html else ""


def _start(part: Part) -> str:
    """Its first characters. Decoding all of a long part would hold the GIL for too long."""
    most = _MOST_BYTES_A_CHARACTER * HEADER_BYTES
    if len(part.body) > most:
        part = replace(part, body=part.body[: part.body.rfind(b"\n", 0, most) + 1 or most])
    return part.text()[:HEADER_BYTES]


def _blocks(part: Part) -> Iterator[Part]:
    """The groups of fields in a report: one on the message, then one for each recipient."""
    fields: list[tuple[bytes, bytes]] = []
    data, position = part.content()[:HEADER_BYTES], 0
    while position < len(data):
        found, end = split_header(data, position)
        for field in found:
            # Some servers leave out the empty line between recipients.
            if field[0] in (b"action", b"final-recipient") and field[0] in dict(fields):
                opening = [fields.pop()] if fields[-1][0] == b"original-recipient" else []
                yield Part(fields, b"")
                fields = opening
            fields.append(field)
        if fields and data.endswith((b"\n\n", b"\n\r\n"), 0, end):
            yield Part(fields, b"")
            fields = []
        # A line that is no field is skipped.
        position = end if end > position else data.find(b"\n", position) + 1 or len(data)
    if fields:
        yield Part(fields, b"")


def _deliveries(blocks: list[Part], text: str) -> list[Finding]:
    # The original recipient is the one that we know; the final one may be where it forwards to.
    addresses = [
        _recipient(block, b"original-recipient") or _recipient(block, b"final-recipient")
        for block in blocks
    ]
    prose = words_by_address(text, list(filter(None, addresses)))
    return [
        finding
        for block, address in zip(blocks, addresses, strict=True)
        # Popped, so that the text is read once however often a report repeats an address.
        if (finding := _delivery(block, address, prose.pop(address or "", "")))
    ]


def _delivery(block: Part, address: str | None, prose: str) -> Finding | None:
    """RFC 3464 §2.3. The actions `relayed` and `expanded` are not final, and are ignored."""
    action = block.get(b"action").lower()
    diagnostic = block.get(b"diagnostic-code")
    words = _untyped(diagnostic)
    status = next(iter(statuses_in(block.get(b"status"))), "")
    if status in _VAGUE_STATUSES:
        status = next(iter(statuses_in(words)), status)
    detail = as_detail(words if status in words else f"{status} {words}")
    if action.startswith("fail"):
        permanent = not status.startswith("4")
        # Where no server's reply is quoted, the cause may be only in the human-readable part.
        # That also holds general advice, so it is ignored when the status is clear.
        if not diagnostic.lower().startswith("smtp") and is_inconclusive(status):
            words = f"{words} {prose}"
        dead = permanent and shows_dead_mailbox(status, words) and not _AT_MAIL_FROM.search(prose)
        return Finding("bounced", address, permanent, dead, detail)
    if action.startswith("delayed"):
        return Finding("delayed", address, False, False, detail)
    if action.startswith("delivered"):
        return Finding("delivered", address, False, False, detail)
    return None


def _recipient(block: Part, name: bytes) -> str | None:
    # RFC 6533 §3 writes a non-ASCII character as \x{HEX}.
    text = _ESCAPED.sub(lambda code: chr(int(code[1], 16)), _untyped(block.get(name)))
    return mailbox_in(text) if text.isprintable() else None


def _untyped(value: str) -> str:
    """`value` without the type before it, such as `rfc822;` or `smtp;`."""
    kind, semicolon, rest = value.partition(";")
    return rest.strip() if semicolon and len(kind.split()) == 1 else value


def _complaints(feedback: Part, originals: list[Part]) -> list[Finding]:
    kind = feedback.get(b"feedback-type").lower()
    if not kind.startswith(_COMPLAINTS):
        return []
    addresses = read_addresses(map(_untyped, feedback.get_all(b"original-rcpt-to")))
    if not addresses and originals:
        named = read_addresses(originals[0].get_all(b"to") + originals[0].get_all(b"cc"))
        addresses = named if len(named) == 1 else ()
    mailboxes: list[str | None] = [address.mailbox for address in addresses]
    return [Finding("complained", m, False, False, as_detail(kind)) for m in mailboxes or [None]]


def _outlook_complaints(root: Part, originals: list[Part]) -> list[Finding]:
    """Outlook.com's older form: the message comes back attached, with one header added."""
    if originals and root.get(b"subject").lower().startswith("complaint about message"):
        address = mailbox_in(originals[0].get(b"x-hmxmroriginalrecipient"))
        if address:
            return [Finding("complained", address, False, False, "abuse")]
    return []


def _message_ids(root: Part, originals: list[Part], text: str) -> tuple[str, ...]:
    stated = [original.get(b"message-id") for original in originals]
    stated += root.get_all(b"x-original-message-id")
    if not any(stated):
        # Later ids in the text belong to messages that the original itself quotes.
        stated = [match[1] for match in islice(_QUOTED_ID.finditer(text), 1)]
    if not stated:
        # Only the last reference: the others name earlier mail in the thread.
        stated = [root.get(b"in-reply-to") or root.get(b"references").rpartition("<")[2]]
    return tuple(dict.fromkeys(filter(None, map(read_message_id, stated))))[:_MOST_IDS]
