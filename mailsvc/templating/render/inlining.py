"""Moves a rendered page's CSS into `style` attributes, and leaves the rest as it was written."""

import re
import secrets
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from css_inline import CSSInliner

# A whole comment is matched first, so that the `<![endif]` that ends one is left alone.
_MARKUP = re.compile(
    r"<!--(?:-?>|.*?-->)|(?P<condition><!\[(?:if\b|endif\b)[^>]*>)"
    r"|(?P<style><style\b[^>]*>).*?(?:</style\s*>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_MEDIA_QUERY = re.compile(r"""\smedia\s*=\s*["'][^"']*\(""", re.IGNORECASE)
_HIDDEN = re.compile(r"<!--([0-9a-f]{16}):([0-9]+)-->")
_UP_TO_DOCTYPE = re.compile(
    r"(?>[\s\ufeff]|<!--.*?-->|<\?[^>]*>)*+(<!doctype[^>]*>)", re.DOTALL | re.IGNORECASE
)
_IMPORTANT = re.compile(r"!\s*important\b", re.IGNORECASE)
_STYLE_ATTRIBUTE = re.compile(r'(?<= style=")[^"]*')
_DECLARATION = re.compile(r"(?:&quot;.*?&quot;|&\w+;|'[^']*'|\([^)]*\)|[^;])+", re.DOTALL)


def inline_css(html: str) -> str:
    marker = secrets.token_hex(8)
    from_sheet = f"/*{marker}*/"
    hidden: list[str] = []

    def prepare(match: re.Match[str]) -> str:
        # An HTML parser would turn the downlevel-revealed `<![if !mso]>` into a plain comment,
        # and older versions of css-inline apply `<style media="(…)">` whatever its query.
        if match["condition"] or _MEDIA_QUERY.search(match["style"] or ""):
            hidden.append(match[0])
            return f"<!--{marker}:{len(hidden) - 1}-->"
        return _IMPORTANT.sub(rf"{from_sheet}\g<0>", match[0]) if match["style"] else match[0]

    def restore(match: re.Match[str]) -> str:
        return hidden[int(match[2])] if match[1] == marker else match[0]

    # css-inline shortens every doctype to HTML5's, which changes how some clients lay out tables.
    start = _UP_TO_DOCTYPE.match(html)
    page = _inliner().inline(_MARKUP.sub(prepare, html[start.start(1) :] if start else html))
    if start and (rewritten := _UP_TO_DOCTYPE.match(page)):
        page = start[0] + page[rewritten.end() :]
    if from_sheet in page:
        page = _STYLE_ATTRIBUTE.sub(lambda style: _without_important(style[0], from_sheet), page)
    return _HIDDEN.sub(restore, page.replace(from_sheet, ""))


def _without_important(style: str, from_sheet: str) -> str:
    """Drops each `!important` that was copied from a style element: no media query could beat it.

    Those declarations go last, so that they still beat a shorthand such as `margin`.
    """
    if from_sheet not in style:
        return style
    others, copied = [], []
    for declaration in _DECLARATION.findall(style):
        value, marked, rest = declaration.rpartition(from_sheet)
        if marked and _IMPORTANT.fullmatch(rest.strip()):
            copied.append(value.strip())
        else:
            others.append(declaration.strip())
    return ";".join([*others, *copied]) + ";"


@cache
def _inliner() -> "CSSInliner":
    from css_inline import CSSInliner

    # The style elements stay, for media queries and `:hover`; nothing is fetched or read.
    return CSSInliner(keep_style_tags=True, keep_link_tags=True, load_remote_stylesheets=False)
