"""What the readers share: lenient access to a vendor's JSON, and the check of a signature's age."""

from collections.abc import Iterable
from typing import Any, Self

import msgspec

from mailsvc.mime.bounces.findings import statuses_in
from mailsvc.model import limits
from mailsvc.model.clock import SECOND
from mailsvc.providers.contract import SignatureError

#: RFC 6430 and RFC 6591: the types of feedback report that are not a reader's complaint.
NOT_COMPLAINTS = ("not-spam", "auth-failure", "virus")
#: The subtypes of an Amazon SES bounce that can mean a dead mailbox. The others mean that SES did
#: not try, as with an address on its suppression list. Resend passes on the same subtypes.
SES_DEAD_SUBTYPES = ("", "General", "NoEmail")


class Json:
    """A JSON value in which what is missing, null or of another type reads as empty.

    Vendors add fields and leave others out without notice, and one odd field must not lose a
    bounce.
    """

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def parse(cls, data: bytes | str) -> Self:
        """Raises `ValueError`. Bytes that are not UTF-8, as in a server's reply, are replaced."""
        text = data.decode("utf-8-sig", "replace") if isinstance(data, bytes) else data
        try:
            return cls(msgspec.json.decode(text))
        except (msgspec.DecodeError, RecursionError):
            raise ValueError("the body is not JSON") from None

    def __getitem__(self, name: str) -> "Json":
        return Json(self.value.get(name) if isinstance(self.value, dict) else None)

    @property
    def text(self) -> str:
        """A string or a whole number as text, or the first of a list of them."""
        value = self.value[0] if isinstance(self.value, list) and self.value else self.value
        return str(value) if type(value) in (str, int) else ""

    def each(self, most: int = limits.RECIPIENTS) -> list["Json"]:
        """A list's items. A lone value counts as a list of one."""
        if not isinstance(self.value, list):
            return [] if self.value is None else [self]
        return [Json(item) for item in self.value[:most]]


def header(headers: Json, name: str) -> str:
    """From a list of `{"name", "value"}`. `name` is in lower case."""
    named = (h for h in headers.each(2 * limits.HEADERS) if h["name"].text.lower() == name)
    return next((found["value"].text for found in named), "")


def server_reply(words: str, *codes: str) -> str:
    """The receiving server's reply, prefixed with any of `codes` that it lacks."""
    words = words.strip()
    if words[:5].lower() == "smtp;":
        words = words[5:].lstrip()
    return " ".join(filter(None, [*_missing(codes, words), words]))


def require_recent(timestamp: str, now: int, tolerance: int) -> None:
    """`timestamp` is in seconds, as signed."""
    is_number = timestamp.isascii() and timestamp.isdecimal() and len(timestamp) < 20
    if not is_number or abs(int(timestamp) * SECOND - now) > tolerance:
        raise SignatureError("the signature's time is too far from ours; check this host's clock")


def _missing(codes: Iterable[str], words: str) -> Iterable[str]:
    # 5.0.0 is what a vendor writes when it has not understood the server's own code.
    has_status = bool(statuses_in(words[:200]))
    return (c for c in codes if c not in words and not (has_status and c.endswith(".0.0")))
