"""Reads HTML as the steps that write its text.

turbohtml splits the HTML into tokens, and one pass over them gives the steps. No tree is built:
on tags that are never closed, tree builders take quadratic time (Lexbor), drop the rest (libxml2)
or stop nesting, which brings hidden text and style sheets into view (turbohtml's own).
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from mailsvc.mime.text.writer import Step, TextWriter

if TYPE_CHECKING:
    from turbohtml import Token

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_CELLS = ("td", "th")
_ROW_GROUPS = ("thead", "tbody", "tfoot")
_LISTS = ("ul", "ol", "menu", "dir")
#: Each block, with the line breaks round it. Mail is laid out with tables, so a row is a line:
#: drawn as columns, every line would be padded to the longest URL.
_BLOCKS = {
    **dict.fromkeys((*_CELLS, "template"), 0),
    **dict.fromkeys((*_LISTS, *_ROW_GROUPS, "table", "caption", "tr", "li", "dl", "dt", "dd"), 1),
    **dict.fromkeys(("div", "center", "address", "article", "aside", "footer", "header"), 1),
    **dict.fromkeys(("main", "nav", "section", "hgroup", "figure", "figcaption", "details"), 1),
    **dict.fromkeys(("summary", "form", "fieldset", "legend", "option", "xmp", "listing"), 1),
    **dict.fromkeys((*_HEADINGS, "p", "pre", "blockquote", "hr"), 2),
}
#: Each table part and its possible parents. Its start tag closes all that is open in the parent.
_PARENTS = {
    **dict.fromkeys(_CELLS, ("tr", *_ROW_GROUPS, "table")),
    **dict.fromkeys((*_ROW_GROUPS, "caption"), ("table",)),
    "tr": (*_ROW_GROUPS, "table"),
}
#: For each list item tag: the open items that it closes, and the lists that it stops at.
_ITEMS = {
    "li": (("li",), _LISTS),
    "dt": (("dt", "dd"), ("dl",)),
    "dd": (("dt", "dd"), ("dl",)),
    "option": (("option",), ()),
}
#: A tag inside one of these elements cannot close an element outside it.
_SCOPES = frozenset({"table", "caption", "template", *_CELLS})
_VOID = frozenset({"area", "br", "embed", "hr", "img", "input", "source", "track", "wbr"})
_WRITING = frozenset({"a", "area", "br", "img", "li", "ol", "sup"})
_IGNORED = frozenset({"base", "col", "colgroup", "frame", "head", "html", "link", "meta", "param"})
_FOREIGN = ("svg", "xml")
_UNSEEN = frozenset(
    {"iframe", "noembed", "noframes", "script", "style", "template", "title", *_FOREIGN}
)
_PREFORMATTED = frozenset({"listing", "plaintext", "pre", "textarea", "xmp"})
_KEPT_SPACE = frozenset({"pre", "pre-wrap", "pre-line", "break-spaces"})
_BLOCK_DISPLAYS = frozenset({"block", "flex", "grid", "list-item", "table", "table-row"})
#: Past this depth an element ends the one before it, which bounds the memory and loses no words.
_DEEPEST = 20_000
_STEPS_AT_ONCE = 1000

#: Not `font-size: 0` or `mso-hide: all`, which designers put round visible content.
_DECLARATION = re.compile(
    r";(display|visibility|opacity|max-height|overflow|white-space|list-style)(?:-type)?:([^;!]*)"
)
_ZERO = re.compile(r"(?:0++(?:\.0++)?|\.0++)(?:px|pt|r?em|%)?")
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_CLASS = re.compile(r"\.([\w-]++)")
_NUMBER = re.compile(r"-?[0-9]{1,9}")


def read_steps(html: str) -> Iterator[Step]:
    """`html` has been cleaned."""
    return _Reader().read(html)


@dataclass(slots=True)
class _Element:
    #: Empty once it has ended.
    tag: str
    #: Where the nearest of `_SCOPES`, and of `_BLOCKS`, is in the stack. It may be this one.
    scope: int = 0
    block: int = 0
    keeps_space: bool = False
    is_visible: bool = True
    has_markers: bool = True
    hides: bool = False
    #: The line breaks round it. With 0 it is set off by spaces, and with None not at all.
    breaks: int | None = None
    indent: int = 0
    #: In a numbered list, the next item's number.
    number: int | None = None
    is_link: bool = False


class _Reader:
    """Tracks the open elements by the HTML standard's main rules, without searching the stack."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._stack = [_Element("html")]
        #: Where in the stack each tag is open.
        self._open: defaultdict[str, list[int]] = defaultdict(list)
        #: How many of the open elements hide their content.
        self._hiding = 0
        self._hidden_classes = {"preheader"}
        self._shown_classes: set[str] = set()

    def read(self, html: str) -> Iterator[Step]:
        yield from self._read(html, is_nested=False)
        self._close_above(0)
        yield from self._steps

    def _read(self, html: str, *, is_nested: bool) -> Iterator[Step]:
        # Imported late, so that a service that derives no text doesn't pay for it in memory.
        from turbohtml import TokenType, tokenize

        start_tag, text = TokenType.START_TAG, TokenType.TEXT
        opened, steps = None, self._steps
        for token in tokenize(html):
            if len(steps) > _STEPS_AT_ONCE:
                yield from steps
                steps.clear()
            kind = token.type
            if kind is not text:
                if tag := token.tag:
                    opened = tag if kind is start_tag else None
                    self._start(tag, token) if opened else self._end(tag)
                continue
            data, parent = token.data or "", self._stack[-1]
            if opened == "style":
                self._read_style_sheet(data)
            elif opened == "noscript":
                # Mail runs no scripts, but the tokenizer leaves this markup unread.
                if not is_nested:
                    yield from self._read(data, is_nested=True)
            elif parent.is_visible and not self._hiding:
                if parent.keeps_space:
                    steps.append((TextWriter.keep, (data,)))
                elif data.strip(" \t\n"):
                    steps.append((TextWriter.flow, (data,)))
                else:
                    self._end_block(0)

    def _end_block(self, breaks: int) -> None:
        """Of several ends in a row, as between two table cells, only the widest counts."""
        steps = self._steps
        if not steps or steps[-1][0] is not TextWriter.end_block:
            steps.append((TextWriter.end_block, (breaks,)))
        elif breaks > steps[-1][1][0]:
            steps[-1] = (TextWriter.end_block, (breaks,))

    def _start(self, tag: str, token: "Token") -> None:
        if tag in _IGNORED or (tag in _FOREIGN and token.self_closing):
            return
        breaks = _BLOCKS.get(tag)
        if breaks is not None:
            self._end_implied(tag)
        elif tag == "a" and self._open["a"]:
            self._end("a")
        if len(self._stack) > _DEEPEST:
            self._close(self._stack.pop())
        parent, place = self._stack[-1], len(self._stack)
        element = _Element(
            tag,
            place if tag in _SCOPES else parent.scope,
            parent.block if breaks is None else place,
            parent.keeps_space or tag in _PREFORMATTED,
            parent.is_visible,
            parent.has_markers,
            tag in _UNSEEN,
            breaks,
        )
        # Asking for three attributes costs a fraction of reading them all.
        style, classes, hidden = token.attr("style"), token.attr("class"), token.attr("hidden")
        declared = _declarations(style) if style else None
        if declared or classes or hidden is not None:
            self._apply_style(element, declared or {}, classes, hides=hidden is not None)
        self._stack.append(element)
        self._open[tag].append(place)
        if element.hides:
            self._hiding += 1
        if not self._hiding:
            if element.breaks is not None:
                self._end_block(element.breaks)
            if tag in _WRITING:
                self._show(element, token)
        if tag in _VOID:
            self._close_above(place - 1)

    def _apply_style(
        self, element: _Element, style: dict[str, str], classes: str | None, *, hides: bool
    ) -> None:
        if classes:
            names = classes.split()
            by_class = not self._hidden_classes.isdisjoint(names)
            hides = hides or (by_class and self._shown_classes.isdisjoint(names))
        if style:
            if display := style.get("display"):
                hides = display == "none"
                if display in _BLOCK_DISPLAYS:
                    element.breaks = element.breaks or 1
                elif display.startswith(("inline", "table-cell")) and element.breaks:
                    element.breaks = 0
            hides = hides or _is_transparent_or_flat(style)
            if visibility := style.get("visibility"):
                shows = visibility not in ("hidden", "collapse")
                element.is_visible = visibility == "visible" or (shows and element.is_visible)
            if (space := style.get("white-space", "inherit")) != "inherit":
                element.keeps_space = space in _KEPT_SPACE
            if markers := style.get("list-style"):
                element.has_markers = markers != "none"
        # Pages hide their body until a script has run.
        if element.tag == "body":
            element.is_visible = True
        elif hides:
            element.hides = True

    def _show(self, element: _Element, token: "Token") -> None:
        """Writes what an element's start tag puts on the page."""
        tag, steps = element.tag, self._steps
        if tag == "br":
            steps.append((TextWriter.end_line, ()))
        elif tag == "sup":
            steps.append((TextWriter.set_raised, (True,)))
        elif tag == "ol":
            element.number = _number(token.attr("start"), 1)
        elif not element.is_visible:
            return
        elif tag == "li" and element.has_markers and element.breaks:
            parent, marker = self._stack[self._nearest(_LISTS)], " * "
            if parent.number is not None:
                number = _number(token.attr("value"), parent.number)
                marker, parent.number = f" {number}. ", number + 1
            element.indent = len(marker)
            steps.append((TextWriter.begin_item, (marker,)))
        elif tag in ("a", "area") and (href := token.attr("href")):
            element.is_link = True
            steps.append((TextWriter.begin_link, (href,)))
        if tag in ("img", "area") and (words := token.attr("alt")):
            steps.append((TextWriter.describe_image, (words,)))

    def _end_implied(self, tag: str) -> None:
        """Ends the elements whose end tags may be left out before the block `tag`."""
        if parents := _PARENTS.get(tag):
            if self._stack[-1].tag not in parents and (parent := self._nearest(parents)):
                self._close_above(parent)
            return
        for name in ("p", *_FOREIGN):
            if (places := self._open[name]) and places[-1] > self._stack[-1].scope:
                self._close_above(places[-1] - 1)
        if tag in _ITEMS:
            item, holder = map(self._nearest, _ITEMS[tag])
            if item > max(holder, self._stack[-1].scope):
                self._close_above(item - 1)

    def _end(self, tag: str) -> None:
        top = self._stack[-1]
        if tag in ("body", "html"):
            return  # Browsers show what follows, such as an appended footer.
        if tag == top.tag:
            self._close(self._stack.pop())
            return
        place = self._nearest(_HEADINGS if tag in _HEADINGS else (tag,))
        if tag in _PARENTS or tag in _SCOPES:
            if place and (tag == "template" or place >= self._nearest(("table",))):
                self._close_above(place - 1)
        elif place <= top.scope:
            if tag == "br" and not self._hiding:
                self._steps.append((TextWriter.end_line, ()))
            elif tag == "p" and not self._hiding:
                self._end_block(2)
        elif tag in _BLOCKS or place > top.block:
            self._close_above(place - 1)
        else:
            # As in `<a><p>…</a>`, where the paragraph goes on.
            was_hidden = self._hiding
            self._close(self._stack[place])
            if was_hidden and not self._hiding:
                self._end_block(self._stack[top.block].breaks or 0)

    def _nearest(self, tags: tuple[str, ...]) -> int:
        """The place of the innermost open element among `tags`, or 0."""
        nearest = 0
        for tag in tags:
            if (places := self._open.get(tag)) and places[-1] > nearest:
                nearest = places[-1]
        return nearest

    def _close_above(self, place: int) -> None:
        while len(self._stack) > place + 1:
            self._close(self._stack.pop())

    def _close(self, element: _Element) -> None:
        if not element.tag:
            return
        self._open[element.tag].pop()
        if element.tag == "sup":
            self._steps.append((TextWriter.set_raised, (False,)))
        element.tag = ""
        if element.is_link:
            self._steps.append((TextWriter.end_link, ()))
        if element.indent:
            self._steps.append((TextWriter.end_item, (element.indent,)))
        if element.hides:
            self._hiding -= 1
        elif element.breaks is not None and not self._hiding:
            self._end_block(element.breaks)

    def _read_style_sheet(self, css: str) -> None:
        """Notes the classes that a plain `.name` rule hides and no rule for a wide screen shows."""
        if "display" not in css:
            return
        at_rules: list[str] = []
        for rule in _CSS_COMMENT.sub("", css).split("}"):
            *heads, body = rule.split("{")
            if not heads:
                del at_rules[-1:]
                continue
            at_rules += ("narrow" if "max-" in head else "other" for head in heads[:-1])
            display = _declarations(body).get("display")
            selectors = heads[-1].rpartition(";")[2]
            if display == "none" and not at_rules:
                plain = (_CLASS.fullmatch(one.strip()) for one in selectors.split(","))
                self._hidden_classes.update(name[1] for name in plain if name)
            elif display not in (None, "none") and at_rules[-1:] != ["narrow"]:
                self._shown_classes.update(_CLASS.findall(selectors))


def _declarations(style: str) -> dict[str, str]:
    # Mail repeats a few inline styles many times, in one message and from one to the next.
    return _read_remembered(style) if len(style) < 500 else _read_declarations(style)


def _read_declarations(style: str) -> dict[str, str]:
    return dict(_DECLARATION.findall(";" + "".join(style.lower().split())))


_read_remembered = lru_cache(maxsize=512)(_read_declarations)


def _is_transparent_or_flat(style: dict[str, str]) -> bool:
    if "opacity" in style and _ZERO.fullmatch(style["opacity"]):
        return True
    return style.get("overflow") == "hidden" and bool(_ZERO.fullmatch(style.get("max-height", "")))


def _number(written: str | None, default: int) -> int:
    return int(written) if written and _NUMBER.fullmatch(written) else default
