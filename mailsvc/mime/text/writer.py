"""Lays out derived text: its spaces, line breaks, list markers and links."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import quote

#: Deeper lists are indented no further, or the text would grow with the square of the HTML.
_WIDEST_INDENT = 12
_SPACES = re.compile(r"[\x00-\x20\ufffe\uffff]{2,}|[\x00-\x1f\ufffe\uffff]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
#: Runs of invisible characters that pad a preheader. A lone joiner is part of a word or an emoji.
_FILLER = re.compile(r"(?:[\xad\u034f\u200b-\u200d\u2060\ufeff][ \xa0\u2007]{0,2}){3,}")
#: Mail programs leave this out of a link that it follows.
_PUNCTUATION = re.compile(r"[.,;:!?)\]]++(?: |\Z)")
#: What a browser trims from a URL, what it drops inside one, and what would end one in text.
_URL_PADDING = "".join(map(chr, range(0x21)))
_URL_BREAKS = re.compile(r"[\t\r\n]")
_URL_ENDERS = re.compile(r"[\s\x00-\x1f\x7f]")

#: A method of `TextWriter`, and its arguments.
Step: TypeAlias = tuple[Callable[..., None], tuple[Any, ...]]


class TextWriter:
    """The text so far. Spaces and line breaks are held back until words follow them."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0
        self._breaks = 0
        self._gap = ""
        self._indent = 0
        #: A list item's bullet or number, until its first words.
        self._marker = ""
        #: Whether a superscript has begun, and has no words yet.
        self._is_raised = False
        self._follows_link = False
        #: Whether the line holds only no-break spaces, which is how editors write an empty one.
        self._is_spacer = False
        #: For each open link: its URL, and the number of pieces and their length before its words.
        self._links: list[tuple[str, int, int]] = []

    def text(self) -> str:
        return "".join(self._pieces)

    def end_block(self, breaks: int) -> None:
        if breaks:
            self._breaks = 2 if self._is_spacer else max(self._breaks, breaks)
        self._gap = "" if self._breaks else " "

    def end_line(self) -> None:
        self._breaks = 2 if self._breaks else 1
        self._gap = ""

    def flow(self, data: str) -> None:
        """Text whose spaces and line breaks collapse."""
        data = data.replace("\n", " ")
        if not data.strip(" \t"):
            self.end_block(0)
            return
        if "  " in data or not data.isprintable():
            data = _SPACES.sub(" ", data)
        has_width = "\xa0" in data
        if not data.isascii() and ("\u034f" in data or not data.isprintable()):
            data = _without_filler(data)
        words = data.strip(" ")
        if data[:1] == " " and not self._breaks:
            self._gap = " "
        if words:
            self._write(words)
            self._gap = " " if data[-1] == " " else ""
        elif has_width and self._breaks:
            self._is_spacer = True

    def keep(self, data: str) -> None:
        """Text whose spaces and line breaks are kept."""
        for number, line in enumerate(_without_filler(_CONTROLS.sub(" ", data)).split("\n")):
            if number:
                self.end_line()
            if words := line.rstrip(" \t"):
                self._write(words)
                self._gap = line[len(words) :]
            elif line:
                # Not `gap += line`, which would copy the gap once for each of many pieces.
                self._gap = self._gap[:200] + line

    def describe_image(self, alt: str) -> None:
        if alt:
            self.flow(f" {alt} ")

    def set_raised(self, is_raised: bool) -> None:
        self._is_raised = is_raised

    def begin_item(self, marker: str) -> None:
        self._marker = marker
        self._indent += len(marker)

    def end_item(self, indent: int) -> None:
        self._marker = ""
        self._indent -= indent

    def begin_link(self, href: str) -> None:
        self._links.append((_url(href), len(self._pieces), self._length))

    def end_link(self) -> None:
        """Writes the URL after the link's text, unless the text is the URL."""
        url, piece, before = self._links.pop()
        if not url:
            return
        pieces, length = self._pieces, self._length - before
        if not length:
            self._gap = self._gap or ("" if self._breaks else " ")
            self._write(url)
            self._gap = " "
        # The length comes first, so that links inside links don't each join all of the text.
        elif length <= len(url) and _spells("".join(pieces[piece + 1 :]), url):
            if piece and not pieces[piece] and pieces[piece - 1][-1] not in "([<\"'":
                pieces[piece] = " "
        else:
            pieces += (" ", f"({url})")
            self._length += len(url)
        self._follows_link = True

    def _write(self, words: str) -> None:
        gap = self._gap
        if self._breaks or not self._pieces:
            margin = self._marker.rjust(min(self._indent, _WIDEST_INDENT))
            gap = "\n" * self._breaks + margin + gap if self._pieces else margin
        elif self._follows_link and not gap and words[0] != " " and not _PUNCTUATION.match(words):
            gap = " "
        elif self._is_raised and not gap and words[0].isdigit() and self._pieces[-1][-1].isdigit():
            # Run together, `$19<sup>99</sup>` would read as another number.
            gap = "^"
        self._pieces += (gap, words)
        self._length += len(words)
        self._breaks, self._gap, self._marker = 0, "", ""
        self._follows_link = self._is_spacer = self._is_raised = False


def _without_filler(data: str) -> str:
    data = _FILLER.sub(lambda run: " " if " " in run[0] or "\xa0" in run[0] else "", data)
    return data.replace("\xa0", " ")


def _spells(words: str, url: str) -> bool:
    # A last slash may be left off a host, but after a path it makes another address.
    is_host = words.count("/") == 2 and url == f"{words}/" and "?" not in url and "#" not in url
    return is_host or url in (words, f"mailto:{words}", f"tel:{words}")


def _url(href: str) -> str:
    """The address that a browser would open, or nothing if it is of no use outside the HTML."""
    url = href
    if " " in url or not url.isprintable():
        url = _URL_BREAKS.sub("", url.strip(_URL_PADDING))
        url = _URL_ENDERS.sub(lambda character: quote(character[0]), url)
    return "" if url[:11].lower().startswith(("#", "cid:", "data:", "javascript:")) else url
