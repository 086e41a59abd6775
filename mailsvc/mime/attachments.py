"""Reads an attachment in any of the forms in which clients send one."""

import binascii
import re

from mailsvc.mime.media_types import guess_extension, guess_type, split_type
from mailsvc.mime.transfer_encodings import CHUNK
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.message import Attachment
from mailsvc.model.text import decode_percents, one_line

_LABEL_CHARACTERS = 1000
_DATA_URL = re.compile(r"\s{0,9}data:([^,]{0,1000}?)(;base64)?,", re.IGNORECASE)
_CONTENT_ID = re.compile(r"[!-;=?-~]{1,900}")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def read_attachment(
    *,
    filename: str | None,
    content: object,
    content_type: str | None,
    content_id: str | None,
    field: str,
) -> Attachment:
    """`content` is bytes, base64, a `data:` URL, a list of byte values or a Node.js Buffer."""
    filename = _label(filename, f"{field}.filename")
    content_type = _label(content_type, f"{field}.content_type")
    content_id = _label(content_id, f"{field}.content_id")
    if content_id:
        content_id = _check_content_id(content_id, f"{field}.content_id")
    data, stated_type = _read_content(content, f"{field}.content")
    content_type = content_type or stated_type or guess_type(filename or content_id, data)
    parsed = split_type(content_type)
    if parsed is None:
        raise _invalid(
            f"{field}.content_type",
            f"{quoted(content_type)} is not a content type; write it like application/pdf",
        )
    filename = filename or "attachment" + guess_extension(parsed[0])
    return Attachment(filename, content_type, data, content_id or None)


def _label(text: str | None, field: str) -> str:
    if text and len(text) > _LABEL_CHARACTERS:
        raise _invalid(field, f"at most {_LABEL_CHARACTERS} characters are allowed")
    return one_line(text or "").strip()


def _check_content_id(content_id: str, field: str) -> str:
    bare = content_id.removeprefix("<").removesuffix(">").removeprefix("cid:")
    if not _CONTENT_ID.fullmatch(bare):
        raise _invalid(
            field, f"{quoted(content_id)} must be ASCII, with no spaces or angle brackets"
        )
    return bare


def _read_content(content: object, field: str) -> tuple[bytes, str]:
    """The bytes, and the content type if a `data:` URL states one."""
    if isinstance(content, dict) and content.get("type") == "Buffer":
        content = content.get("data")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content), ""
    if isinstance(content, list | tuple):
        try:
            starts = range(0, len(content), CHUNK)
            return b"".join([bytes(content[start : start + CHUNK]) for start in starts]), ""
        except (TypeError, ValueError):
            raise _invalid(field, "a list must hold whole numbers from 0 to 255") from None
    if not isinstance(content, str):
        raise _invalid(field, "give the file as base64 or as a list of byte values")
    url = _DATA_URL.match(content)
    if url is None:
        return _decode_base64(content, 0, field), ""
    decode = _decode_base64 if url[2] else _decode_percents
    return decode(content, url.end(), field), one_line(url[1]) if "/" in url[1] else ""


def _decode_base64(text: str, start: int, field: str) -> bytes:
    decoded, rest, padded = [], b"", False
    try:
        for position in range(start, len(text), CHUNK):
            chunk = text[position : position + CHUNK].encode("ascii")
            chunk = chunk.translate(_FROM_URL_SAFE, b" \t\r\n")
            digits = chunk.rstrip(b"=")
            if b"=" in digits or (padded and digits):
                raise ValueError("padding before the end")
            padded = padded or len(digits) < len(chunk)
            digits = rest + digits
            whole = len(digits) // 4 * 4
            decoded.append(binascii.a2b_base64(digits[:whole], strict_mode=True))
            rest = digits[whole:]
        decoded.append(binascii.a2b_base64(rest + b"=" * (-len(rest) % 4), strict_mode=True))
    except ValueError:
        # The value stays out of the message: it is the content of someone's file.
        raise _invalid(field, "this is not base64; encode the file's bytes first") from None
    return b"".join(decoded)


def _decode_percents(text: str, start: int, field: str) -> bytes:
    try:
        return decode_percents(text, start)
    except UnicodeEncodeError:
        raise _invalid(field, "the data: URL holds a broken character") from None


def _invalid(field: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"{field}: {cause}", name="invalid_attachment")
