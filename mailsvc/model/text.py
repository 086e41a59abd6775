"""Makes any Python string safe to store in both databases, and decodes, folds or words it."""

import re
import unicodedata
from typing import Any
from urllib.parse import unquote_to_bytes

_BREAKS = re.compile(r"[\r\n\x0b\x0c\x1c-\x1e\x85\u2028\u2029]+")
#: Drops accents. A stroke is not one to Unicode, but people leave it out just the same.
_UNACCENTED = dict.fromkeys(range(0x300, 0x370)) | str.maketrans("øłđħ\u0131", "oldhi")
_CHUNK = 64 * 1024


def clean(text: str) -> str:
    """Drops NUL and replaces each lone surrogate with U+FFFD."""
    if text.isascii():
        return text.replace("\0", "")
    try:
        # Wide text is many times slower to search than its bytes.
        if b"\0" not in text.encode():
            return text
    except UnicodeEncodeError:
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "")


def clean_utf8(text: str) -> bytes:
    """`clean(text).encode()`, which would encode it twice."""
    try:
        return text.encode().replace(b"\0", b"")
    except UnicodeEncodeError:
        return clean(text).encode()


def one_line(text: str) -> str:
    """Cleans `text` and turns its line breaks to spaces, dropping those at either end."""
    if text.isprintable():
        return text
    return " ".join(filter(None, _BREAKS.split(clean(text))))


def clean_all(data: Any) -> Any:
    """Cleans every string in decoded JSON, keys included."""
    if isinstance(data, str):
        return clean(data)
    if isinstance(data, dict):
        return {clean_all(key): clean_all(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [clean_all(item) for item in data]
    return data


def decode_percents(text: str, start: int = 0) -> bytes:
    """In chunks, since `unquote_to_bytes` makes an object of every escape before it joins them."""
    decoded = []
    while start < len(text):
        end = start + _CHUNK
        if (cut := text.find("%", end - 2, end)) >= 0:
            end = cut
        decoded.append(unquote_to_bytes(text[start:end]))
        start = end
    return b"".join(decoded)


def fold(text: str) -> str:
    """Without case or accents, so that `März` and `marz` are equal."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", text).casefold().translate(_UNACCENTED)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
