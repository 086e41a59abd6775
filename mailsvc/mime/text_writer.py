"""Lays out derived text: its spaces, line breaks, list markers and links."""

import re
from dataclasses import dataclass

#: Deeper lists are indented no further, or the text would grow with the square of the HTML.
_WIDEST_INDENT = 12
_SPACES = re.compile(r"[\x00-\x20\ufffe\uffff]{2,}|[\x00-\x1f\ufffe\uffff]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
#: Runs of invisible characters that pad a preheader. A lone joiner is part of a word or an emoji.
_FILLER = re.compile(r"(?:[\xad\u034f\u200b-\u200d\u2060\ufeff][ \xa0\u2007]{0,2}){3,}")
#: Mail programs leave this out of a link that it follows.
_PUNCTUATION = re.compile(r"[.,;:!?)\]]++(?: |\Z)")


@dataclass(slots=True)
class Link:
    url: str
    #: The number of pieces, and their length, before the link's words.
    piece: int
    length: int


class TextWriter:
    """The text so far. Spaces and line breaks are held back until words follow them."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.length = 0
        self.breaks = 0
        self.gap = ""
        self.indent = 0
        #: A list item's bullet or number, until its first words.
        self.marker = ""
        #: Whether a superscript has begun, and has no words yet.
        self.is_raised = False
        self._follows_link = False
        #: Whether the line holds only no-break spaces, which is how editors write an empty one.
        self._is_spacer = False

    def end_block(self, breaks: int) -> None:
        if breaks:
            self.breaks = 2 if self._is_spacer else max(self.breaks, breaks)
        self.gap = "" if self.breaks else " "

    def end_line(self) -> None:
        self.breaks = 2 if self.breaks else 1
        self.gap = ""

    def flow(self, data: str) -> None:
        """Text whose spaces and line breaks collapse."""
        data = data.replace("\n", " ")
        if not data.strip(" \t"):
            self.gap = "" if self.breaks else " "
            return
        if "  " in data or not data.isprintable():
            data = _SPACES.sub(" ", data)
        has_width = "\xa0" in data
        if not data.isascii() and ("\u034f" in data or not data.isprintable()):
            data = _without_filler(data)
        words = data.strip(" ")
        if data[:1] == " " and not self.breaks:
            self.gap = " "
        if words:
            self.write(words)
            self.gap = " " if data[-1] == " " else ""
        elif has_width and self.breaks:
            self._is_spacer = True

    def keep(self, data: str) -> None:
        """Text whose spaces and line breaks are kept."""
        for number, line in enumerate(_without_filler(_CONTROLS.sub(" ", data)).split("\n")):
            if number:
                self.end_line()
            if words := line.rstrip(" \t"):
                self.write(words)
                self.gap = line[len(words) :]
            elif line:
                # Not `gap += line`, which would copy the gap once for each of many pieces.
                self.gap = self.gap[:200] + line

    def write(self, words: str) -> None:
        gap = self.gap
        if self.breaks or not self.pieces:
            margin = self.marker.rjust(min(self.indent, _WIDEST_INDENT))
            gap = "\n" * self.breaks + margin + gap if self.pieces else margin
        elif self._follows_link and not gap and words[0] != " " and not _PUNCTUATION.match(words):
            gap = " "
        elif self.is_raised and not gap and words[0].isdigit() and self.pieces[-1][-1].isdigit():
            # Run together, `$19<sup>99</sup>` would read as another number.
            gap = "^"
        self.pieces += (gap, words)
        self.length += len(words)
        self.breaks, self.gap, self.marker = 0, "", ""
        self._follows_link = self._is_spacer = self.is_raised = False

    def end_link(self, link: Link) -> None:
        """Writes the URL after the link's text, unless the text is the URL."""
        pieces, length = self.pieces, self.length - link.length
        if not length:
            self.gap = self.gap or ("" if self.breaks else " ")
            self.write(link.url)
            self.gap = " "
        # The length comes first, so that links inside links don't each join all of the text.
        elif length <= len(link.url) and _spells("".join(pieces[link.piece + 1 :]), link.url):
            if link.piece and not pieces[link.piece] and pieces[link.piece - 1][-1] not in "([<\"'":
                pieces[link.piece] = " "
        else:
            pieces += (" ", f"({link.url})")
            self.length += len(link.url)
        self._follows_link = True


def _without_filler(data: str) -> str:
    data = _FILLER.sub(lambda run: " " if " " in run[0] or "\xa0" in run[0] else "", data)
    return data.replace("\xa0", " ")


def _spells(words: str, url: str) -> bool:
    # A last slash may be left off a host, but after a path it makes another address.
    is_host = words.count("/") == 2 and url == f"{words}/" and "?" not in url and "#" not in url
    return is_host or url in (words, f"mailto:{words}", f"tel:{words}")
