"""Reads what a person typed into a search box as words, all of which must be found."""

import re
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import ColumnElement, Connection, and_, or_, true

from mailsvc.mime.addresses import ascii_domain
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.text import fold
from mailsvc.store.text_search import Word, contains_folded

_PASTED_ADDRESS = re.compile(r"<([^\s<>@]+@[^\s<>@]+)>")
# What is cut off by these two can only widen a search.
_MOST_WORDS = 12
_LONGEST_WORD = 256
LONGEST_SEARCH = _MOST_WORDS * _LONGEST_WORD


def read_words(typed: str) -> list[Word]:
    """Of a pasted `Name <address>` only the address counts: it may be stored with no name."""
    typed = typed[:LONGEST_SEARCH]
    written = _PASTED_ADDRESS.findall(typed) or typed.split()
    bare = ((word.strip("<>\"',;") or word)[:_LONGEST_WORD] for word in written[:_MOST_WORDS])
    return [_spellings(word) for word in dict.fromkeys(bare) if fold(word)]


def mentions(
    conn: Connection, columns: Sequence[ColumnElement[str]], typed: str
) -> ColumnElement[bool]:
    """Whether each word is in one of the columns."""
    in_any = (
        or_(*(contains_folded(conn, column, spelling) for column in columns for spelling in word))
        for word in read_words(typed)
    )
    return and_(true(), *in_any)


def _spellings(word: str) -> Word:
    """A domain is stored in ASCII, so `bücher.example` is also sought as it is stored."""
    local, at, domain = word.rpartition("@")
    if not domain.isascii() and len(fold(word)) >= 3:
        with suppress(InvalidRequestError):
            if "xn--" in (encoded := ascii_domain(domain, "q")):
                return word, f"{local}{at}{encoded}"
    return (word,)
