"""Matching text without regard to case or accents, and the trigram index that speeds it up.

The index only proposes candidates: every run of three characters in a word must be in the text.
`contains_folded` has the last word, so that a search finds the same with the index as without.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TypeAlias

import msgspec
from sqlalchemy import ColumnElement, Connection, and_, func, or_, text

from mailsvc.model.text import fold
from mailsvc.store.dialect import Utf8, contains, is_postgres

#: A word's spellings, of which any one may match. If it has several, none is under 3 characters.
Word: TypeAlias = tuple[str, ...]

_NOT_PRINTABLE_ASCII = re.compile(r"[^ -~]")
_NO_QUOTES = str.maketrans("'\"\\", "```")
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcdefghijklmnopqrstuvwxyz"
#: More than this many trigrams of one word narrow the candidates no further.
_MOST_TRIGRAMS = 24
_ACCENTS = "[\u0300-\u036f]*"

# One statement for all rows, because FTS5 writes a segment of its index at the end of each.
_ADD = "INSERT INTO mailsvc_search_entries (email_id, text) SELECT key, value FROM "
_SQLITE_ADD = text(_ADD + "json_each(:entries)")
_POSTGRES_ADD = text(_ADD + "json_each_text(CAST(CAST(:entries AS text) AS json))")
_SQLITE_MATCH = text(
    "SELECT email_id FROM mailsvc_search_entries WHERE id IN (SELECT rowid FROM "
    "mailsvc_search_index WHERE mailsvc_search_index MATCH :query LIMIT :most)"
)
_SQLITE_PREFIX = text(
    "SELECT (SELECT email_id FROM mailsvc_search_entries WHERE id = doc) FROM "
    "mailsvc_search_terms WHERE term >= :start AND term <= :start || '~~' LIMIT :most"
)
# The expression is that of the index, which migration 0026 explains. Without the OFFSET, the LIMIT
# could make the planner scan the table.
_POSTGRES_MATCH = text(
    "SELECT email_id FROM (SELECT email_id FROM mailsvc_search_entries WHERE array_to_tsvector("
    "string_to_array(regexp_replace(text || substr(text, 2) || ' ' || substr(text, 3) || '   ', "
    r"""'(...)', E'\\1"', 'g'), '"')) @@ CAST(CAST(:query AS text) AS tsquery) """
    "OFFSET 0) found LIMIT :most"
)


def contains_folded(conn: Connection, column: ColumnElement[str], word: str) -> ColumnElement[bool]:
    """Whether `column` holds `word`, taken literally but for case and accents."""
    folded = fold(word)
    if is_postgres(conn):
        # `unaccent` is an extension, which the database's user may not be allowed to install.
        return or_(contains(conn, column, word), column.regexp_match(_pattern(folded), flags="i"))
    # A call into Python is slow, and text that is all ASCII needs none.
    has_accents = func.length(column) != func.length(Utf8(column))
    return or_(
        column.contains(folded, autoescape=True),
        and_(has_accents, func.instr(func.fold(column), folded) > 0),
    )


def entry_text(words: str) -> str:
    """The text to index. Spaces pad it to whole trigrams, and let every character start one."""
    indexed = _in_ascii(words)
    return indexed + " " * (3 + -len(indexed) % 3)


def add_entries(conn: Connection, entries: Mapping[str, str]) -> None:
    """Takes what `entry_text` gave, by the email's id."""
    written = msgspec.json.encode(entries).decode()
    conn.execute(_POSTGRES_ADD if is_postgres(conn) else _SQLITE_ADD, {"entries": written})


def candidates(conn: Connection, words: Sequence[Word], most: int) -> Sequence[str]:
    """The ids of indexed emails that may hold every word. With `most`, there may be more."""
    spelled = [[_in_ascii(spelling) for spelling in word] for word in words]
    long = [word for word in spelled if min(map(len, word)) >= 3]
    # Too short to have a trigram, it can still be the start of one.
    short = max((word[0] for word in spelled), key=len)[:2]
    if is_postgres(conn):
        query = _query(long, "'{}'", " & ", " | ") or f"'{short}':*"
        return conn.scalars(_POSTGRES_MATCH, {"query": query, "most": most}).all()
    if long:
        query = _query(long, '"{}"', " AND ", " OR ")
        return conn.scalars(_SQLITE_MATCH, {"query": query, "most": most}).all()
    return conn.scalars(_SQLITE_PREFIX, {"start": short, "most": most}).all()


def _query(words: Sequence[Sequence[str]], quoted: str, every: str, either: str) -> str:
    def of_spelling(spelling: str) -> str:
        trigrams = [spelling[at : at + 3] for at in range(len(spelling) - 2)][:_MOST_TRIGRAMS]
        return f"({every.join(map(quoted.format, trigrams))})"

    return every.join(f"({either.join(map(of_spelling, word))})" for word in words)


def _in_ascii(words: str) -> str:
    """Folded, and in characters that need no escaping and are the same in any encoding.

    Any other character becomes two letters, which also gives two Chinese ones a trigram.
    """
    return _NOT_PRINTABLE_ASCII.sub(_two_letters, fold(words)).translate(_NO_QUOTES)


def _two_letters(character: re.Match[str]) -> str:
    high, low = divmod(ord(character[0]), len(_LETTERS))
    return _LETTERS[high % len(_LETTERS)] + _LETTERS[low]


def _pattern(folded: str) -> str:
    """A regular expression for any way of writing `folded` with accents."""

    def of_letter(letter: str) -> str:
        return f"(?:{'|'.join([re.escape(letter), *_accented().get(letter, ())])}){_ACCENTS}"

    sharp_s = f"(?:{of_letter('s') * 2}|ß|ẞ)"
    return sharp_s.join("".join(map(of_letter, part)) for part in folded.split("ss"))


@cache
def _accented() -> dict[str, list[str]]:
    """By plain letter, its other Latin, Greek and Cyrillic forms."""
    forms: dict[str, list[str]] = {}
    for code in (*range(0xC0, 0x530), *range(0x1E00, 0x2000)):
        forms.setdefault(fold(chr(code)), []).append(chr(code))
    return forms
