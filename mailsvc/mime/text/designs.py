"""Remembers the steps that write the text of each design, since reading tags is the slow part.

A design is HTML with its contents cut out: the words between tags, URLs and `alt` texts. Most mail
shares its design with the mail before it, and differs only in those.

Cutting is done by patterns, which know nothing of comments or quoting. So a design is first read
with a placeholder for each content, and is used only if the tokenizer finds every placeholder in a
place where other contents could change nothing else.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from mailsvc.mime.text.reader import read_steps
from mailsvc.mime.text.writer import TextWriter

#: The characters of HTML that is cut up. Less is read quickly anyway, and more is seldom repeated.
_SHORTEST, _LONGEST = 500, 256 * 1024
#: The designs that are kept, and their characters. Each character takes 2 to 20 bytes, with steps.
_MOST_DESIGNS, _MOST_CHARACTERS = 500, 1024 * 1024
_MOST_SEEN = 10_000

#: A style sheet stays in the design, because it can hide elements.
_WORDS = re.compile(r">(\s*+[^<>]++)(?=<(?!/(?i:style)))")
#: Starting at the `=` lets the search skip ahead, which is several times as fast.
_VALUE = re.compile(r'="(?<=[fct]=")(?<=ref="|src="|alt=")([^"<>]*+)(?=")')
#: What stands for each in a design. Cleaned HTML has no NUL.
_CUT_WORDS, _CUT_VALUE = ">\0", '="\0'
_SALT = secrets.token_hex(8)
_PLACEHOLDER = re.compile(rf"{_SALT}[0-9]+")
#: Their text is read, but not as words in which `&` begins a character reference.
_RAW_TEXT = ("noscript", "plaintext", "style", "xmp")


class _DesignStep(NamedTuple):
    method: Callable[..., None]
    arguments: tuple[Any, ...]
    #: Which content is its argument, if any is.
    content: int | None


#: None for a design that cannot be used.
_remembered: dict[str, list[_DesignStep] | None] = {}
#: The hashes of designs that have come once. Learning one takes two readings, so it waits for more.
_seen: set[int] = set()


def write_by_design(html: str) -> str | None:
    """The text of cleaned HTML, or None if it has to be read afresh."""
    if not _SHORTEST <= len(html) <= _LONGEST:
        return None
    around_words = _WORDS.split(html)
    around_values = _VALUE.split(_CUT_WORDS.join(around_words[::2]))
    words, values = around_words[1::2], around_values[1::2]
    steps = _steps_of(_CUT_VALUE.join(around_values[::2]))
    if steps is None:
        return None
    contents, writer = words + values, TextWriter()
    for method, arguments, number in steps:
        if number is None:
            method(writer, *arguments)
        elif "&" in (content := contents[number]) or "\r" in content:
            method(writer, _decoded(content, is_value=number >= len(words)))
        else:
            method(writer, content)
    return writer.text()


def _steps_of(design: str) -> list[_DesignStep] | None:
    with suppress(KeyError):
        return _remembered[design]
    if hash(design) not in _seen:
        if len(_seen) >= _MOST_SEEN:
            _seen.clear()
        _seen.add(hash(design))
        return None
    steps = _read_design(design)
    # A copy, since another thread may add a design meanwhile.
    designs = [*_remembered, design]
    if len(designs) > _MOST_DESIGNS or sum(map(len, designs)) > _MOST_CHARACTERS:
        _remembered.clear()
        _seen.clear()
    _remembered[design] = steps
    return steps


def _read_design(design: str) -> list[_DesignStep] | None:
    numbers: dict[str, int] = {}

    def placeholder(cut: re.Match[str]) -> str:
        numbers[name := f"{_SALT}{len(numbers)}"] = len(numbers)
        return cut[0][:-1] + name

    html = re.sub(_CUT_VALUE, placeholder, re.sub(_CUT_WORDS, placeholder, design))
    if _safely_placed(html) < len(numbers):
        return None
    return [
        _DesignStep(method, arguments, numbers.get(arguments[0]) if arguments else None)
        for method, arguments in read_steps(html)
    ]


def _safely_placed(html: str) -> int:
    """How many placeholders are a whole text or a whole attribute value, or are in a comment.

    No content can end any of those: it has no angle brackets, and a value has no quote.
    """
    from turbohtml import TokenType, tokenize

    found, opened = 0, None
    for token in tokenize(html):
        if token.type is TokenType.COMMENT:
            found += (token.data or "").count(_SALT)
        elif token.type is TokenType.TEXT:
            found += opened not in _RAW_TEXT and bool(_PLACEHOLDER.fullmatch(token.data or ""))
        elif opened := token.tag if token.type is TokenType.START_TAG else None:
            found += sum(bool(_PLACEHOLDER.fullmatch(value)) for _, value in token.attrs or ())
    return found


def _decoded(content: str, *, is_value: bool) -> str:
    """As the tokenizer gives it: with character references resolved, and LF line ends."""
    from turbohtml import tokenize

    if is_value:
        return next(tokenize(f'<a v="{content}">')).attr("v") or ""
    return next(tokenize(content)).data or ""
