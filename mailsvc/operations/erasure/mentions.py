"""Finds a person's addresses in free text, and replaces them with `[erased]`."""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from mailsvc.mime.addresses import address_key

ERASED = "[erased]"


class Mentions:
    def __init__(self, mailboxes: Collection[str]) -> None:
        self.keys = frozenset(address_key(mailbox) for mailbox in mailboxes)
        spellings = {s for mailbox in {*mailboxes, *self.keys} for s in _spellings(mailbox)}
        #: Every spelling of the addresses. SQL searches for these to find candidate rows.
        self.search_terms = sorted(spellings)
        self._lowered = {term.lower() for term in self.search_terms}
        either = (
            "|".join(map(re.escape, sorted(self.search_terms, key=len, reverse=True))) or "(?!)"
        )
        # Neither `nada@example.com` nor `ada@example.com.au` mentions `ada@example.com`.
        before = r"(?:(?<![\w+-])(?<![\w+-][.'!#$%&*^~`])|(?<=\\[nrt]))"
        # `?to=ada@example.com` is a mention, but `<to=ada@example.com>` is a longer address.
        longer = rf"<[\w.+=/?|{{}}-]{{0,63}}[=/?|{{}}](?:{either})>"
        self._pattern = re.compile(
            rf"{longer}|{before}(?P<address>{either})(?![\w-]|\.\w)", re.IGNORECASE
        )

    def is_theirs(self, mailbox: str) -> bool:
        return address_key(mailbox) in self.keys

    def found_in(self, text: str | None) -> bool:
        return any(map(self._is_mention, self._pattern.finditer(text or "")))

    def blank(self, text: str) -> str:
        return self._pattern.sub(lambda m: ERASED if self._is_mention(m) else m[0], text)

    def _is_mention(self, match: re.Match[str]) -> bool:
        # Check again, since IGNORECASE matches a Turkish dotless i to i, which is another address.
        return (match["address"] or "").lower() in self._lowered


def _spellings(mailbox: str) -> set[str]:
    """The address with its domain in ASCII and in Unicode, and the JSON escapes of both."""
    import idna

    local, _, domain = mailbox.rpartition("@")
    plain = {mailbox}
    with suppress(UnicodeError):
        plain.add(f"{local}@{idna.decode(domain)}")
    return plain | {
        json.dumps(written, ensure_ascii=escaped)[1:-1]
        for written in plain
        for escaped in (True, False)
    }
