"""Content transfer encodings (RFC 2045 §6), which make any content safe for a 7-bit server.

Content is worked on in chunks and returned as chunks, so that a thread that encodes a large
message gives up the GIL every millisecond or so.
"""

import binascii
import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from mailsvc.mime.write.headers import LINE_OCTETS
from mailsvc.model.text import clean_utf8

#: A whole number of base64 lines, which hold 57 octets each.
CHUNK = 57 * 1024

_ASCII = bytes(range(128))
#: Starting at the line end lets the search skip ahead. `in` would stop at every space.
_BLANK_AT_LINE_END = re.compile(rb"\n(?<=[ \t]\n)")


def encode_text(text: str, *, ends_message: bool) -> tuple[str, list[bytes]]:
    """The encoding's name, and the text in it as UTF-8 with CRLF line ends.

    With `ends_message` the result ends in CRLF, though no line end is added to the text.
    """
    chunks = _utf8_chunks(text)
    open_ended = ends_message and text[-1:] not in ("", "\n")
    if not open_ended and all(map(_is_seven_bit, chunks)):
        return "7bit", [chunk.replace(b"\n", b"\r\n") for chunk in chunks]
    if any(map(_suits_base64, chunks)):
        return "base64", encode_base64(b"".join([c.replace(b"\n", b"\r\n") for c in chunks]))
    encoded = [_quoted_printable(chunk, close_line=True) for chunk in chunks[:-1]]
    return "quoted-printable", [*encoded, _quoted_printable(chunks[-1], close_line=ends_message)]


def encode_base64(data: bytes) -> list[bytes]:
    chunks = []
    for start in range(0, len(data), CHUNK):
        digits = binascii.b2a_base64(data[start : start + CHUNK], newline=False)
        whole, rest = divmod(len(digits), 76)
        lines = _base64_lines(whole).unpack_from(digits)
        chunks.append(b"\r\n".join((*lines, digits[-rest:], b"") if rest else (*lines, b"")))
    return chunks


def as_seven_bit(data: bytes) -> list[bytes] | None:
    """`data` with CRLF line ends, or None if it cannot travel without an encoding."""
    chunks = [chunk.replace(b"\r\n", b"\n") for chunk in line_chunks(data)]
    if all(map(_is_seven_bit, chunks)):
        return [chunk.replace(b"\n", b"\r\n") for chunk in chunks]
    return None


def line_chunks(data: bytes, start: int = 0) -> Iterator[bytes]:
    """`data` from `start` on, in chunks of whole lines."""
    while start < len(data):
        end = data.find(b"\n", start + CHUNK) + 1 or len(data)
        yield data[start:end]
        start = end


def _utf8_chunks(text: str) -> list[bytes]:
    """With LF line ends. Only a line that is too long for 7bit is ever cut."""
    chunks, start = [], 0
    while start < len(text):
        end = start + CHUNK
        if end < len(text):
            end = text.find("\n", end, end + 2 * LINE_OCTETS) + 1 or end + 2 * LINE_OCTETS
            end += text[end - 1 : end + 1] == "\r\n"
        chunk = clean_utf8(text[start:end])
        chunks.append(chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk)
        start = end
    return chunks


def _is_seven_bit(chunk: bytes) -> bool:
    """RFC 2045 §2.7."""
    if not chunk.isascii() or b"\r" in chunk or b"\0" in chunk:
        return False
    start = 0
    while len(chunk) - start > LINE_OCTETS:
        start = chunk.rfind(b"\n", start, start + LINE_OCTETS + 1) + 1
        if not start:
            return False
    return True


def _suits_base64(chunk: bytes) -> bool:
    """Whether base64 is the shorter, or there is a lone CR, which `b2a_qp` would leave bare."""
    if b"\r" in chunk:
        return True
    return not chunk.isascii() and len(chunk.translate(None, _ASCII)) * 6 > len(chunk)


def _quoted_printable(chunk: bytes, *, close_line: bool) -> bytes:
    if chunk.endswith(b"\n") or not close_line:
        encoded = binascii.b2a_qp(chunk)
    else:
        # A soft break adds nothing to the text. The extra letter keeps a column free for it.
        encoded = binascii.b2a_qp(chunk + b"x")[:-1] + b"=\n"
    if _BLANK_AT_LINE_END.search(chunk):
        # `b2a_qp` escapes a blank at the end of a line without counting it towards the 76.
        encoded = encoded.replace(b"=20\n", b"=\n=20\n").replace(b"=09\n", b"=\n=09\n")
    return encoded.replace(b"\n", b"\r\n")


@lru_cache(maxsize=32)
def _base64_lines(count: int) -> struct.Struct:
    """Cuts lines several times as fast as slicing does."""
    return struct.Struct("76s" * count)
