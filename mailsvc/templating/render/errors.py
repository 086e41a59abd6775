"""Builds the error message of a failed render: where and why, but never a variable's value."""

import re
from traceback import walk_tb
from typing import NamedTuple

from jinja2 import Template, TemplateNotFound, TemplateRuntimeError, TemplateSyntaxError
from jinja2.exceptions import SecurityError

from mailsvc.model import limits
from mailsvc.model.errors import MailError
from mailsvc.model.text import one_line
from mailsvc.templating.leftovers import Leftover, explain_syntax
from mailsvc.templating.render.branding import BrandError
from mailsvc.templating.render.filters import FilterError, NotANumberError
from mailsvc.templating.render.protocol import TOO_MUCH_MEMORY, TOO_SLOW
from mailsvc.templating.render.sandbox import MissingError, NumberAsTextError, TooLargeError

_QUOTED = re.compile(r"""(['"]).*\1""", re.DOTALL)
_QUOTED_WORD = re.compile(r"'([\w.]+|[-+*/<>=]+)'")
_TAG = re.compile(r"\{[{%](.{0,600}?)[%}]\}")
_NOT_A_VARIABLE = re.compile(
    r""""[^"]*"|'[^']*'|(?:\||\bis(?: not)?\b)\s*\w+|\.?\b\w+\s*(?:\(|=(?!=))"""
    r"|\b(?:end\w+|if|elif|else|for|in|set|and|or|not|[Tt]rue|[Ff]alse|[Nn]one)\b"
)
_VARIABLE = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+)*")
_TYPE_NAMES = frozenset(
    {"str", "int", "float", "bool", "list", "tuple", "dict", "NoneType", "Markup"}
    | {"decimal.Decimal", "datetime.date", "datetime.datetime", "datetime.timedelta"}
)


class OutOfTime(BaseException):
    """Raised by the timer. It is no `Exception`, so that no library on the stack swallows it."""


class Loaded(NamedTuple):
    """One part of a template that a render has used. One that does not compile has only text."""

    text: str
    template: Template | None = None


def explain(error: BaseException, top: str, loaded: dict[str, Loaded]) -> str:
    """`top` is the part being rendered; `loaded` has all that it used, by place."""
    place, line = _locate(error, loaded) or (top, 0)
    text = loaded[place].text if place in loaded else ""
    lines = re.split(r"\r\n?|\n", text)
    code = lines[line - 1] if 0 < line <= len(lines) else ""
    leftover = explain_syntax(text, line) if isinstance(error, TemplateSyntaxError) else None
    cause = leftover or _cause(error, code, "\n".join(each.text for each in loaded.values()))
    return _placed(top if place == top else f"{top}, in {place}", line, cause)


def explain_leftovers(place: str, found: list[Leftover]) -> str:
    first = found[0]
    others = sorted({each.line for each in found} - {first.line})[:10]
    more = f" (see also line {', '.join(map(str, others))})" if others else ""
    return _placed(place, first.line, first.message + more)


def _placed(place: str, line: int, cause: str) -> str:
    where = place.replace("`", "'")
    return one_line(f"{where}, line {line}: {cause}" if line else f"{where}: {cause}")[:600]


def _locate(error: BaseException, loaded: dict[str, Loaded]) -> tuple[str, int] | None:
    if isinstance(error, TemplateSyntaxError) and error.name:
        return error.name, error.lineno
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        place = frame.f_code.co_filename
        if place in loaded and (template := loaded[place].template):
            return place, template.get_corresponding_lineno(line or 0)
    return None


def _cause(error: BaseException, code: str, written: str) -> str:
    match error:
        case OutOfTime():
            return TOO_SLOW
        case TooLargeError():
            return f"the result is over the limit of {limits.RENDER_BYTES >> 20} MB"
        case MemoryError():
            return TOO_MUCH_MEMORY
        case RecursionError() | SyntaxError():
            return "it is nested too deeply, or includes or calls itself without end"
        case TemplateSyntaxError():
            return f"syntax error: {error.message}"
        case MissingError():
            return _missing(error, code, written)
        case TemplateNotFound():
            name = f" {error.name!r}" if _is_written(error.name, written) else " of that name"
            return f"there is no template{name} with this part to extend, include or import"
        case FilterError() | NotANumberError() | BrandError() | MailError():
            return str(error)
        case NumberAsTextError():
            cause = "a number given as text is multiplied; write (value | float) * count"
            return cause + _variables_on_line(code)
        case SecurityError():
            return "templates may not use that attribute or function"
        case ZeroDivisionError():
            return "division by zero" + _variables_on_line(code)
        case OverflowError() if "range" in code:
            return "a range or number is too large; a range has at most 100,000 items"
        case TypeError() | TemplateRuntimeError():
            return _without_values(str(error), written) + _variables_on_line(code)
        case _:
            cause = f"a value does not suit what is done with it ({type(error).__name__})"
            return cause + _variables_on_line(code)


def _variables_on_line(code: str) -> str:
    """Python's errors name no variable, so this lists those on the line, if they are few."""
    tags = _NOT_A_VARIABLE.sub(" ", " ".join(_TAG.findall(code[:20_000])))
    names = dict.fromkeys(_VARIABLE.findall(tags))
    return f"; this line uses {', '.join(map(repr, names))}" if 0 < len(names) <= 8 else ""


def _missing(error: MissingError, code: str, written: str) -> str:
    if not _is_written(error.name, written):
        return "a key or index that is looked up here is missing"
    name = str(error.name)
    if error.nested:
        key = re.escape(name)
        path = re.search(rf"""[\w.]{{1,80}}(\.{key}\b|\[['"]?{key}['"]?\])""", code)
        name = path[0] if path else name
    return f"variable {name!r} is missing"


def _is_written(name: object, written: str) -> bool:
    return isinstance(name, str | int) and str(name) in written


def _without_values(message: str, written: str) -> str:
    """Python's message, with quoted text removed unless it is a type or is in the template."""

    def drop_if_harmless(word: re.Match[str]) -> str:
        return "" if word[1] in _TYPE_NAMES or word[1] in written else word[0]

    rest = _QUOTED_WORD.sub(drop_if_harmless, message.replace('"', "'").replace("n't", "nt"))
    return _QUOTED.sub("…", message) if "'" in rest else message
