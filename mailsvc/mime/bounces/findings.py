"""What a bounce or complaint says about one recipient, and whether it means a dead mailbox."""

import re
from dataclasses import dataclass
from typing import Literal

from mailsvc.mime.addresses import address_key
from mailsvc.mime.read.message import read_addresses

_DETAIL_CHARACTERS = 500
#: RFC 3463 §3.2 and RFC 7505 §4.1: no such mailbox, moved away, or a domain that takes no mail.
DEAD_STATUSES = frozenset({"5.1.1", "5.1.6", "5.1.10"})
#: Not a piece of an IP address or a version.
_STATUS = re.compile(r"(?<![\w.])[245]\.[0-9]{1,3}\.[0-9]{1,3}(?!\.?\w)")
_WORD = re.compile(r'[^\s<>()\[\],;:"]++')
#: Some servers refuse an unknown sender in the code and words for an unknown recipient.
_BLAMES_SENDER = re.compile(
    r"sender (?:address|verif|rejected|unknown)|(?:unknown|invalid) sender|"
    r"(?:after|reply to) (?:pipelined )?MAIL FROM",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Finding:
    type: Literal["delivered", "bounced", "delayed", "complained"]
    #: None where the report does not say whom it is about.
    address: str | None
    #: Whether sending the same again would fail again. Only a bounce can be permanent.
    permanent: bool
    #: Whether the mailbox does not exist, as against being full or refusing this message.
    dead_mailbox: bool
    detail: str


def statuses_in(text: str) -> list[str]:
    """The enhanced status codes (RFC 3463) in `text`."""
    return _STATUS.findall(text)


def is_dead(status: str, words: str) -> bool:
    """Trusts the status code. Bounce messages get the stricter `evidence.shows_dead_mailbox`."""
    return status in DEAD_STATUSES and not blames_sender(words)


def blames_sender(words: str) -> bool:
    return bool(_BLAMES_SENDER.search(words))


def mailbox_in(text: str) -> str | None:
    found = read_addresses([text])
    return found[0].mailbox if found else None


def addresses_in(text: str) -> set[str]:
    """The keys of the addresses that a server's reply names."""
    return {address_key(word.strip(".'")) for word in _WORD.findall(text) if "@" in word}


def as_detail(text: str) -> str:
    return " ".join(text[: 8 * _DETAIL_CHARACTERS].split())[:_DETAIL_CHARACTERS]
