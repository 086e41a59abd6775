"""Cuts a received message into header fields and MIME parts, however badly it is written.

The stdlib's parser works line by line and cannot give back a forwarded message's own bytes.
"""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import decode_params, unquote

from mailsvc.mime.encoded_words import decode_text, decode_words
from mailsvc.mime.transfer_encodings import line_chunks
from mailsvc.model.text import one_line

#: A field's lower-case name, and all its bytes: name, folds and line end.
Field = tuple[bytes, bytes]

#: A header section is read this far and no further.
HEADER_BYTES = 256 * 1024
_MOST_PARTS = 1000
_MOST_DEPTH = 20
_PARAMETER_CHARACTERS = 16_000

#: RFC 5322 §4.5 lets blanks stand before the colon.
_FIELD = re.compile(rb"([!-9;-~]++)[ \t]*+:[^\n]*+(?:\n[ \t][^\n]*+)*+\n?")
_MEDIA_TYPE = re.compile(r"[\w!#$&+^.-]{1,127}/[\w!#$&+^.-]{1,127}", re.ASCII)
_PARAMETER = re.compile(r';\s*+([\w*.-]{1,127}+)\s*+=\s*+("(?:[^"\\]|\\.)*+"|[^;]*+)', re.ASCII)
_AFTER_BOUNDARY = re.compile(rb"(--)?[ \t\r]*+(?=\n|\Z)")
_NOT_BASE64 = bytes(b for b in range(256) if not (bytes([b]).isalnum() or b in b"+/"))


def split_header(data: bytes, start: int = 0) -> tuple[list[Field], int]:
    """The fields, and where the body starts: after the empty line, or where the fields stop."""
    fields = []
    limit = start + HEADER_BYTES
    while match := _FIELD.match(data, start, limit):
        fields.append((match[1].lower(), match[0]))
        start = match.end()
    if data.startswith(b"\r\n", start):
        return fields, start + 2
    return fields, start + data.startswith(b"\n", start)


def field_text(raw: bytes) -> str:
    """A field's value, unfolded. Encoded words are left as they are."""
    value = raw.partition(b":")[2].replace(b"\r", b"").replace(b"\n", b"").strip(b" \t")
    if value.isascii() and (text := value.decode()).isprintable():
        return text
    return one_line(decode_text(value))


@dataclass(frozen=True, slots=True)
class Part:
    fields: list[Field]
    #: Still in its transfer encoding.
    body: bytes
    default_type: str = "text/plain"

    def get(self, name: bytes) -> str:
        """The first field of that name, or nothing."""
        return next((field_text(raw) for key, raw in self.fields if key == name), "")

    def get_all(self, name: bytes) -> list[str]:
        return [field_text(raw) for key, raw in self.fields if key == name]

    @property
    def media_type(self) -> str:
        match = _MEDIA_TYPE.match(self.get(b"content-type"))
        return match[0].lower() if match else self.default_type

    @property
    def filename(self) -> str:
        stated = self.parameters(b"content-disposition").get("filename")
        return stated or self.parameters().get("name", "")

    @property
    def is_file(self) -> bool:
        disposition = self.get(b"content-disposition").lower()
        return disposition.startswith("attachment") or bool(self.filename)

    def parameters(self, name: bytes = b"content-type") -> dict[str, str]:
        # Not the stdlib's `get_params`, which takes quadratic time over a quoted semicolon.
        written = _PARAMETER.findall(self.get(name)[:_PARAMETER_CHARACTERS])
        try:
            pairs = decode_params([("", ""), *((k.lower(), v.strip()) for k, v in written)])[1:]
        except (TypeError, ValueError):  # RFC 2231 sections that cannot be put in order
            return {}
        return {key: _parameter_text(key, value) for key, value in pairs}

    def content(self) -> bytes:
        encoding = self.get(b"content-transfer-encoding").lower()
        if encoding.startswith("base64"):
            return _decode_base64(self.body)
        if encoding.startswith("quoted-printable"):
            return b"".join([binascii.a2b_qp(chunk) for chunk in line_chunks(self.body)])
        return self.body

    def text(self) -> str:
        """The content as text, with LF line ends."""
        return decode_text(self.content(), self.parameters().get("charset")).replace("\r\n", "\n")


def read_part(data: bytes, default_type: str = "text/plain") -> Part:
    start = 3 if data.startswith(b"\xef\xbb\xbf") else 0
    if data.startswith(b"From ", start) and not _FIELD.match(data, start):
        start = data.find(b"\n") + 1  # The line that a mailbox file or a pipe puts first.
    fields, body_start = split_header(data, start)
    return Part(fields, data[body_start:], default_type)


def leaves(root: Part) -> list[Part]:
    """The parts that hold content, in order. An attached message is one part."""
    found = []
    waiting, remaining = [(root, 0)], _MOST_PARTS
    while waiting:
        part, depth = waiting.pop()
        children: list[tuple[Part, int]] = []
        if depth < _MOST_DEPTH and part.media_type.startswith("multipart/"):
            # RFC 2046 §5.1.5
            default = "message/rfc822" if part.media_type == "multipart/digest" else "text/plain"
            for data in between_delimiters(part):
                if len(children) == remaining:
                    children = []  # Left whole, so that nothing is lost.
                    break
                children.append((read_part(data, default), depth + 1))
        remaining -= len(children)
        waiting += reversed(children)
        if not children:
            found.append(part)
    return found


def between_delimiters(part: Part) -> Iterator[bytes]:
    """RFC 2046 §5.1.1. A missing last delimiter is forgiven."""
    boundary = part.parameters().get("boundary", "").rstrip()
    if not boundary:
        return
    # Not a pattern with the boundary in it, which would be compiled for every message.
    body, delimiter = b"\n" + part.body, b"\n--" + boundary.encode()
    start, at = None, -1
    while (at := body.find(delimiter, at + 1)) >= 0:
        if not (rest := _AFTER_BOUNDARY.match(body, at + len(delimiter))):
            continue
        if start is not None:
            yield body[start : at - body.endswith(b"\r", 0, at)]
        if rest[1]:
            return
        start = rest.end() + 1
    if start is not None:
        yield body[start:]


def _parameter_text(key: str, value: str | tuple[str | None, str | None, str]) -> str:
    if isinstance(value, tuple):
        charset, octets = value[0], unquote(value[2])
        try:
            return one_line(decode_text(octets.encode("latin-1"), charset))
        except UnicodeEncodeError:
            return one_line(octets)
    # RFC 2047 §5 forbids encoded words here, but most clients write file names so.
    text = unquote(value)
    return one_line(decode_words(text)) if key in ("name", "filename") else text


def _decode_base64(body: bytes) -> bytes:
    decoded: list[bytes] = []
    rest = b""
    for chunk in line_chunks(body):
        # Some programs pad every line.
        *closed, last = (rest + chunk).split(b"=")
        decoded += (_decode_digits(run.translate(None, _NOT_BASE64)) for run in closed if run)
        digits = last.translate(None, _NOT_BASE64)
        whole = len(digits) // 4 * 4
        decoded.append(binascii.a2b_base64(digits[:whole]))
        rest = digits[whole:]
    return b"".join([*decoded, _decode_digits(rest)])


def _decode_digits(digits: bytes) -> bytes:
    """A last digit that stands alone holds no whole octet."""
    return binascii.a2b_base64(digits[: len(digits) - (len(digits) % 4 == 1)] + b"==")
