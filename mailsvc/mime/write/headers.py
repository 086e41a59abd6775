"""Writes header fields: folded, encoded where they must be, each ending in CRLF.

No value can inject another header.
"""

import re
from collections.abc import Iterable, Sequence
from email.utils import formatdate
from functools import lru_cache
from itertools import groupby

from mailsvc.mime.addresses import display, parse_addresses, quote, tidy_name
from mailsvc.mime.encoded_words import encode_words
from mailsvc.model.message import Address
from mailsvc.model.text import one_line

#: RFC 5322 §2.1.1: a line must be at most 998 octets, and should be at most 78.
LINE_OCTETS = 998
#: RFC 2047 §2 allows a line with an encoded word only 76.
_WIDTH = 76
#: RFC 2047 §2: a word is at most 75 characters, which is 45 octets in base64.
_WORD_OCTETS = 45
_NAME_WORD_OCTETS = 660

#: Custom headers that hold addresses.
ADDRESS_HEADERS = frozenset(
    {
        "disposition-notification-to",
        "errors-to",
        "mail-followup-to",
        "mail-reply-to",
        "resent-cc",
        "resent-from",
        "resent-sender",
        "resent-to",
        "return-receipt-to",
        "sender",
    }
)
#: Custom headers that hold URLs in angle brackets (RFC 2369, RFC 5064).
URL_HEADERS = frozenset(
    {
        "archived-at",
        "list-archive",
        "list-help",
        "list-owner",
        "list-post",
        "list-subscribe",
        "list-unsubscribe",
    }
)
#: Custom headers that programs read, in which an encoded word would mean nothing.
STRUCTURED_HEADERS = URL_HEADERS | {
    "auto-submitted",
    "content-language",
    "date",
    "feedback-id",
    "in-reply-to",
    "list-id",
    "list-unsubscribe-post",
    "references",
    "resent-date",
    "resent-message-id",
}

_FOLD_POINT = re.compile(r"(?<=[^ ]) (?=[^ ])")
_ATOM = re.compile(r"(?!.*=\?)[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]{1,76}")
_TOKEN = re.compile(r"[A-Za-z0-9!#$&+^_`{|}~.-]+")
#: Some readers cut a field at every semicolon, and undo no escapes.
_MISREAD_IN_QUOTES = re.compile(r'[;"\\]')
_PARAMETER_SAFE = re.compile(r"[A-Za-z0-9._-]")


def text_header(name: str, value: str) -> str:
    """A field of free text, which a reader shows exactly as given."""
    if not value.isprintable():
        value = one_line(value)
    if _is_plain(value) and value == value.strip():
        if len(name) + len(value) + 2 <= _WIDTH:
            return f"{name}: {value}\r\n"
        words = _FOLD_POINT.split(value)
        if _fit(name, words):
            return _fold(name, words)
    room = (_WIDTH - len(f"{name}: =?utf-8?b??=")) // 4 * 3
    return _fold(name, encode_words(value, min(max(room, 6), _WORD_OCTETS)))


def address_header(name: str, addresses: Sequence[Address], *, ascii_only: bool = False) -> str:
    words: list[str] = []
    for address in addresses:
        if words:
            words[-1] += ","
        if ascii_only and not address.mailbox.isascii():
            # RFC 6857 §3.1.8: an empty group, named after the address that it stands for.
            words += (*encode_words(display(address), _NAME_WORD_OCTETS), ":;")
        elif address.name:
            words += (*phrase(address.name), f"<{address.mailbox}>")
        else:
            words.append(address.mailbox)
    return _fold(name, words)


def custom_header(name: str, value: str, *, ascii_only: bool = False) -> str:
    kind = name.lower()
    if kind in ADDRESS_HEADERS:
        return address_header(name, parse_addresses(value, name), ascii_only=ascii_only)
    if kind in STRUCTURED_HEADERS and (header := structured_header(name, value)):
        return header
    return text_header(name, value)


def structured_header(name: str, value: str) -> str | None:
    """A field folded only at its own spaces, or None if the value cannot be written so."""
    words = _FOLD_POINT.split(value)
    if value.isascii() and value.isprintable() and _fit(name, words):
        return _fold(name, words)
    return None


def parameter_header(name: str, value: str, parameters: Iterable[tuple[str, str]]) -> str:
    """A field such as Content-Type (RFC 2045 §5.1)."""
    words = [value]
    for key, text in parameters:
        for section in _parameter(key, text):
            words[-1] += ";"
            words.append(section)
    return _fold(name, words)


def date_header(instant: int) -> str:
    return _date_header(instant // 1000)


@lru_cache(maxsize=16)
def _date_header(seconds: int) -> str:
    return f"Date: {formatdate(seconds).replace('-0000', '+0000')}\r\n"


def phrase(name: str) -> Sequence[str]:
    """The words of a display name (RFC 5322 §3.2.5)."""
    if _ATOM.fullmatch(name):
        return (name,)
    name = tidy_name(name)
    words = name.split(" ")
    if all(map(_ATOM.fullmatch, words)):
        return words
    if _is_plain(name) and len(quoted := quote(name)) < LINE_OCTETS - _WIDTH:
        return (quoted,)
    if len(name.encode()) <= _WORD_OCTETS:
        return encode_words(name, _WORD_OCTETS)
    # Readers disagree on whether a space stands between two encoded words of a name (Python's adds
    # one). So encoded words are separated only by plain words, and a long run stays one encoded
    # word, even past RFC 2047's 75 characters.
    written: list[str] = []
    for plain, run in groupby(words, lambda word: bool(_ATOM.fullmatch(word))):
        text = " ".join(run)
        written += text.split(" ") if plain else encode_words(text, _NAME_WORD_OCTETS)
    return written


def _is_plain(text: str) -> bool:
    """Whether a reader would take `text` literally."""
    return text.isascii() and text.isprintable() and "=?" not in text


def _fit(name: str, words: list[str]) -> bool:
    return len(name) + 2 + len(words[0]) <= LINE_OCTETS and max(map(len, words)) < LINE_OCTETS


def _fold(name: str, words: Sequence[str]) -> str:
    # The first word stays beside the name: some readers take a fold there for part of the value.
    lines = [f"{name}: {words[0] if words else ''}"]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < _WIDTH:
            lines[-1] += " " + word
        else:
            lines.append(word)
    return "\r\n ".join(lines) + "\r\n"


def _parameter(key: str, value: str) -> list[str]:
    if _is_plain(value) and len(value) <= 256 and not _MISREAD_IN_QUOTES.search(value):
        bare = key != "filename" and _TOKEN.fullmatch(value)
        return [f"{key}={value}" if bare else f'{key}="{value}"']
    # RFC 2231 §4.1, cut between characters, as some readers decode each section alone.
    sections = ["utf-8''"]
    for character in value:
        if not _PARAMETER_SAFE.match(character):
            character = "%" + character.encode().hex("%").upper()
        if len(sections[-1]) + len(character) > 60:
            sections.append("")
        sections[-1] += character
    if len(sections) == 1:
        return [f"{key}*={sections[0]}"]
    return [f"{key}*{number}*={section}" for number, section in enumerate(sections)]
