"""Validates a subject and custom headers when mail is accepted, so composing cannot fail later."""

import re
from collections.abc import Mapping
from email.utils import format_datetime, parsedate_to_datetime
from urllib.parse import quote

from mailsvc.mime.addresses import ascii_domain, parse_addresses, unquote
from mailsvc.mime.write.headers import (
    ADDRESS_HEADERS,
    LINE_OCTETS,
    STRUCTURED_HEADERS,
    URL_HEADERS,
    phrase,
    structured_header,
)
from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.message import Address
from mailsvc.model.text import clean, one_line

_VALUE_CHARACTERS = 16_000

#: Headers that a caller cannot set, each with what to do instead.
_RESERVED = {
    **{name: f"use the `{name}` field" for name in ("from", "to", "cc", "bcc", "subject")},
    "reply-to": "use the `reply_to` field",
    **dict.fromkeys(
        ("content-type", "content-transfer-encoding", "content-disposition", "mime-version"),
        "it follows from the bodies and attachments",
    ),
    "dkim-signature": "it is made when the message is signed",
    "resent-bcc": "use the `bcc` field",
    "return-path": "the receiving server writes it",
}
#: RFC 5322 §3.6 and RFC 8058 §3.1 allow one of each.
_SINGLE = frozenset(
    {"date", "in-reply-to", "list-unsubscribe", "message-id", "references", "sender"}
)

_NAME = re.compile(r"[!-9;-~]{1,76}")
_MESSAGE_ID = re.compile(r"(?!.*=\?)[!-;=?-~]{1,900}")
_FOLD = re.compile(r"\r?\n(?=[ \t])")
_BRACKETED = re.compile(r"<([^<>]*)>")
_ITEM_JOINT = re.compile(r"(?<=>)(,?)(?=<)")
_URL_HOST = re.compile(r"(https?://)([^/?#:@]+)(?![^/?#]*@)", re.IGNORECASE)
_URL_SAFE = "".join(map(chr, range(0x21, 0x7F)))


def clean_subject(subject: str) -> str:
    """The subject on one line."""
    if len(subject) > limits.SUBJECT_CHARACTERS:
        raise InvalidRequestError(
            f"subject: at most {limits.SUBJECT_CHARACTERS} characters are allowed, "
            f"and this has {len(subject)}"
        )
    return subject if subject.isprintable() else one_line(subject)


def check_headers(headers: Mapping[str, str]) -> tuple[tuple[tuple[str, str], ...], str | None]:
    """The custom headers to send, and the caller's Message-ID, in brackets, if there is one."""
    if len(headers) > limits.HEADERS:
        raise InvalidRequestError(f"headers: at most {limits.HEADERS} are allowed")
    checked, message_id, seen = [], None, set()
    for name, value in headers.items():
        if not _NAME.fullmatch(name):
            raise InvalidRequestError(
                f"headers: {quoted(name)} is not a header name: "
                "use up to 76 ASCII characters, with no space or colon"
            )
        kind, field = name.lower(), f"headers.{name}"
        if kind in _RESERVED:
            raise InvalidRequestError(f"{field}: this header cannot be set; {_RESERVED[kind]}")
        if kind in _SINGLE and kind in seen:
            raise InvalidRequestError(f"{field}: this header is given twice")
        if len(value) > _VALUE_CHARACTERS:
            raise InvalidRequestError(
                f"{field}: at most {_VALUE_CHARACTERS} characters are allowed"
            )
        seen.add(kind)
        if not value.isprintable():
            value = one_line(_FOLD.sub("", clean(value)))
        if kind == "message-id":
            message_id = _check_message_id(value, field)
            continue
        if kind in ADDRESS_HEADERS and not parse_addresses(value, field):
            raise InvalidRequestError(f"{field}: an address is required")
        if kind in STRUCTURED_HEADERS:
            value = _check_structured(name, value.replace("\t", " ").strip(), field)
        checked.append((name, value))
    return tuple(checked), message_id


def new_message_id(email_id: str, sender: Address) -> str:
    return f"<{email_id}@{sender.domain}>"


def _check_message_id(value: str, field: str) -> str:
    bare = value.strip().removeprefix("<").removesuffix(">")
    if not _MESSAGE_ID.fullmatch(bare) or "@" not in bare[1:-1]:
        raise InvalidRequestError(
            f"{field}: {quoted(value)} is not a message id; write it like <order-7@example.com>"
        )
    return f"<{bare}>"


def _check_structured(name: str, value: str, field: str) -> str:
    kind = name.lower()
    if kind == "date":
        value = _check_date(value, field)
    elif kind in URL_HEADERS and not value.isascii():
        value = _BRACKETED.sub(lambda url: f"<{_ascii_url(url[1], field)}>", value)
    elif kind == "list-id" and not value.isascii() and "<" in value:
        # RFC 2919 §3: a phrase may come before the identifier.
        title, _, identifier = value.rpartition("<")
        value = " ".join((*phrase(unquote(title.strip())), f"<{identifier}"))
    if not (value.isascii() and value.isprintable()):
        raise InvalidRequestError(
            f"{field}: {quoted(value)} must be printable ASCII, because programs read this header"
        )
    for candidate in (value, _ITEM_JOINT.sub(r"\1 ", value)):
        if structured_header(name, candidate):
            return candidate
    raise InvalidRequestError(
        f"{field}: {quoted(value)} has an item too long for a line of {LINE_OCTETS} characters"
    )


def _check_date(value: str, field: str) -> str:
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        raise InvalidRequestError(
            f"{field}: {quoted(value)} is not a date; write it like Mon, 04 Jan 2027 09:00:00 +0100"
        ) from None
    return value if value.isascii() else format_datetime(moment)


def _ascii_url(url: str, field: str) -> str:
    """RFC 3987 §3.1."""
    if (host := _URL_HOST.match(url)) and not host[2].isascii():
        url = host[1] + ascii_domain(host[2], field) + url[host.end() :]
    return quote(url, safe=_URL_SAFE)
