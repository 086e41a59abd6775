"""Reads a content type with its parameters, and guesses one from a file's name."""

import mimetypes
import re
from functools import cache

from mailsvc.mime.addresses import unquote

UNKNOWN = "application/octet-stream"

_TOKEN = r"[A-Za-z0-9!#$&+^_.-]{1,127}"
_TYPE = re.compile(rf"\s*({_TOKEN}/{_TOKEN})[\s;]*+")
_PARAMETER = re.compile(
    rf'(?<=[;\s])({_TOKEN})\s*=\s*("(?:[^"\\]|\\.)*+"|[^";]++)\s*(?:;[\s;]*+|\Z)'
)
_CALENDAR_METHOD = re.compile(rb"^METHOD:([A-Za-z-]{1,30})\r?$", re.MULTILINE)

_OFFICE = "application/vnd.openxmlformats-officedocument"
#: What Python's own table lacks in some of its versions.
_MORE_TYPES = {
    ".7z": "application/x-7z-compressed",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".epub": "application/epub+zip",
    ".gz": "application/gzip",
    ".ics": "text/calendar",
    ".log": "text/plain",
    ".m4a": "audio/mp4",
    ".md": "text/markdown",
    ".odp": "application/vnd.oasis.opendocument.presentation",
    ".ods": "application/vnd.oasis.opendocument.spreadsheet",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".pkpass": "application/vnd.apple.pkpass",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".rtf": "application/rtf",
    ".vcf": "text/vcard",
    ".webp": "image/webp",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}


def split_type(content_type: str) -> tuple[str, list[tuple[str, str]]] | None:
    """The lower-case `type/subtype` and its parameters, or None if it is malformed."""
    head = _TYPE.match(content_type)
    if head is None:
        return None
    parameters, position = {}, head.end()
    while position < len(content_type):
        parameter = _PARAMETER.match(content_type, position)
        if parameter is None:
            return None
        parameters[parameter[1].lower()] = unquote(parameter[2].strip())
        position = parameter.end()
    return head[1].lower(), list(parameters.items())


def guess_type(filename: str, content: bytes) -> str:
    _, dot, extension = filename.rpartition(".")
    guess = _types().get(dot + extension.lower(), UNKNOWN)
    if not guess.startswith("text/"):
        return guess
    start = content[:65536]
    if guess == "text/calendar" and (method := _CALENDAR_METHOD.search(start)):
        # RFC 6047 §2.4: without it, clients show an invitation as a plain file.
        guess += f"; method={method[1].decode()}"
    # The last character may have been cut in two.
    if "\ufffd" not in start.decode(errors="replace")[: -1 if len(content) > len(start) else None]:
        guess += "; charset=utf-8"
    return guess


def guess_extension(media_type: str) -> str:
    preferred = {"message/rfc822": ".eml", UNKNOWN: ""}
    known = (extension for extension, kind in _types().items() if kind == media_type)
    return preferred.get(media_type, next(known, ""))


@cache
def _types() -> dict[str, str]:
    # A new MimeTypes holds Python's table alone, so every machine guesses the same.
    return mimetypes.MimeTypes().types_map[True] | _MORE_TYPES
