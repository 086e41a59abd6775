"""RFC 2047 encoded words, which carry any text through an ASCII header."""

import binascii
import codecs
import re

from mailsvc.model.text import clean

_WORD = r"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bq])\?([^?]*)\?="
_ENCODED = re.compile(_WORD, re.ASCII | re.IGNORECASE)
#: With any label, as some readers decode a word whose character set they don't know.
_OPENING = re.compile(r"=\?[^?]*+\?[bBqQ]\?")
#: Labels that mail programs use for a wider character set, or that Python spells otherwise.
_CHARSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "iso-8859-1": "cp1252",
    "iso-8859-8-i": "iso-8859-8",
    "ks_c_5601-1987": "cp949",
    "shift_jis": "cp932",
    "us-ascii": "utf-8",
    "windows-874": "cp874",
}
#: Python's own codecs, which are no character sets. Some take quadratic time.
_NOT_CHARSETS = frozenset({"idna", "punycode", "raw-unicode-escape", "unicode-escape"})


def encode_words(text: str, octets: int) -> list[str]:
    """`text` as encoded words that each hold at most `octets` of it."""
    data = text.encode()
    words, start = [], 0
    while start < len(data):
        end = start + octets
        # RFC 2047 §5: a word holds whole characters.
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end -= 1
        words.append(f"=?utf-8?b?{binascii.b2a_base64(data[start:end], newline=False).decode()}?=")
        start = end
    return words


def opens_encoded_word(text: str) -> bool:
    return bool(_OPENING.search(text))


def decode_words(text: str) -> str:
    """Decodes the encoded words in `text`, and leaves broken ones as they are."""
    if "=?" not in text:
        return text
    runs: list[tuple[str, str, bytearray]] = []
    position = 0
    for word in _ENCODED.finditer(text):
        try:
            if word[2] in "bB":
                data = binascii.a2b_base64(word[3] + "==")
            else:
                data = binascii.a2b_qp(word[3], header=True)
        except ValueError:
            continue
        before, charset = text[position : word.start()], word[1].lower()
        if runs and not before.strip(" \t"):
            before = ""  # RFC 2047 §6.2
        if runs and not before and runs[-1][1] == charset:
            # Some programs cut a character in two between words.
            runs[-1][2].extend(data)
        else:
            runs.append((before, charset, bytearray(data)))
        position = word.end()
    decoded = (before + decode_text(bytes(data), charset) for before, charset, data in runs)
    return "".join(decoded) + text[position:]


def decode_text(data: bytes, charset: str | None = None) -> str:
    """Reads `data` as clean text, whether its label is right, unknown or missing."""
    label = (charset or "utf-8").lower()
    try:
        codec = codecs.lookup(_CHARSETS.get(label, label)).name
        if codec != "utf-8" and codec not in _NOT_CHARSETS:
            return clean(data.decode(codec, "replace"))
    except (LookupError, ValueError):
        pass
    try:
        return clean(data.decode())
    except UnicodeDecodeError:
        return clean(data.decode("utf-8" if charset and label == "utf-8" else "cp1252", "replace"))
