"""The dialect of Jinja that mail is written in: sandboxed, strict, and tolerant of minified CSS."""

import re
from collections.abc import Iterator, MutableMapping
from types import CodeType
from typing import Any

from jinja2 import StrictUndefined, Undefined, UndefinedError, nodes
from jinja2.environment import TemplateModule
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import missing
from markupsafe import Markup

from mailsvc.model import limits
from mailsvc.templating.render.filters import FILTERS, STRICT_FILTERS, FilterError
from mailsvc.templating.source import Part

#: Names that a template can use without being given them.
PROVIDED = frozenset(
    {"brand", "locale", "timezone", "mailsvc"}
    | {"range", "dict", "lipsum", "cycler", "joiner", "namespace"}
    | {"loop", "self", "super", "caller", "varargs", "kwargs"}
)

_LARGEST_POWER_BITS = 100_000
_STYLE_ELEMENT = re.compile(r"<style\b.*?(?:</style|\Z)", re.DOTALL | re.IGNORECASE)
_ID_SELECTOR = re.compile(r"\{#(?=[A-Za-z_\\][^{}]*\{(?![{%]))")
_DISGUISED = "{\0"
#: Zeros are left out, since `"0" * 3` is a way to pad.
_NUMBER_AS_TEXT = re.compile(r"-?(?=[0.,]*[1-9])[0-9]+(?:[.,][0-9]+)?")


class TooLargeError(Exception):
    """The output, or something on the way to it, is over the size limit."""


class NumberAsTextError(Exception):
    """Python would make `"555"` of `"5" * 3`."""


class MissingError(UndefinedError):
    """A variable, or with `nested` one of its fields, is not there."""

    def __init__(self, name: object, *, nested: bool) -> None:
        super().__init__()
        self.name = name
        self.nested = nested


class _Missing(StrictUndefined):
    """Keeps the missing name out of the error's text, since a computed name may be a secret."""

    __slots__ = ()

    def __init__(
        self, hint: str | None = None, obj: Any = missing, name: Any = None, exc: Any = None
    ) -> None:
        def error(_: str) -> MissingError:
            return MissingError(name, nested=obj is not missing)

        super().__init__(hint, obj, name, exc or (UndefinedError if hint else error))  # type: ignore[arg-type]

    def __repr__(self) -> str:  # or `{{ [name] }}` would print "[Undefined]"
        return str(self)


class _MinifiedCss(Extension):
    """Keeps `@media print{#menu{display:none}}` from opening a Jinja comment."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        if "{#" not in source:
            return source
        source = _STYLE_ELEMENT.sub(lambda style: _ID_SELECTOR.sub(_DISGUISED, style[0]), source)
        # Past the last `#}` nothing can be a comment, which covers CSS that is included.
        before, end, after = source.rpartition("#}")
        return before + end + _ID_SELECTOR.sub(_DISGUISED, after)

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type in ("data", "string") and _DISGUISED in token.value:
                token = Token(token.lineno, token.type, token.value.replace(_DISGUISED, "{#"))
            yield token


class Sandbox(SandboxedEnvironment):
    """The environment for one part of a mail. Only HTML is escaped."""

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, part: Part) -> None:
        super().__init__(
            autoescape=part == "html",
            undefined=_Missing,
            finalize=_printable,
            keep_trailing_newline=True,
            extensions=[_MinifiedCss, "jinja2.ext.loopcontrols"],
            cache_size=0,
        )
        self.filters.update(FILTERS)
        # `str` writes dates and decimals, and makes a missing variable report itself.
        self.policies["json.dumps_kwargs"] = {"sort_keys": True, "default": str}

    def compile_part(self, text: str, place: str) -> CodeType:
        """`place` is the file name of the code, by which a traceback leads back to the template."""
        tree = self.parse(text, place)
        _keep_conditions_lenient(tree)
        _keep_repeated_digits(tree)
        _name_variables(tree)
        return self.compile(tree, place, place)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja looks for a method first, so `order.items` would never be the order's items.
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        if type(obj) is TemplateModule and type(macro := vars(obj).get(attribute)) is Macro:
            return macro  # an exported macro needs none of the sandbox's slow checks
        return super().getattr(obj, attribute)

    def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        return self.globals  # no template has globals of its own, and a ChainMap is slow to copy

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Refuses at once what the limits on time and memory would stop later."""
        if operator == "**":
            whole = isinstance(left, int) and isinstance(right, int)
            if whole and (left.bit_length() - 1) * right > _LARGEST_POWER_BITS and left:
                raise TooLargeError
            return left**right
        for sequence, times in ((left, right), (right, left)):
            repeats = isinstance(sequence, str | list | tuple) and isinstance(times, int)
            if repeats and len(sequence) * times > limits.RENDER_BYTES:
                raise TooLargeError
            if repeats and isinstance(sequence, str) and _is_repeated_number(sequence, times):
                if not isinstance(sequence, Markup):  # see `_keep_repeated_digits`
                    raise NumberAsTextError
                return str(sequence) * times
        return left * right


def _is_repeated_number(text: str, times: int) -> bool:
    return times > 1 and len(text) < 30 and bool(_NUMBER_AS_TEXT.fullmatch(text))


def _keep_conditions_lenient(tree: nodes.Template) -> None:
    """Lets `| int` and `| float` give 0 for a non-number in conditions, as in plain Jinja."""
    tested: list[nodes.Node | None] = []
    for node in tree.find_all((nodes.If, nodes.CondExpr, nodes.Or, nodes.Filter)):
        if isinstance(node, nodes.If | nodes.CondExpr):
            tested += (node.test, *node.test.find_all(nodes.Filter))
        elif isinstance(node, nodes.Or):
            tested.append(node.left)
        elif isinstance(node, nodes.Filter) and node.name in ("default", "d"):
            tested.append(node.node if node.args[1:] or node.kwargs else None)
    for use in tested:
        if not isinstance(use, nodes.Filter) or use.args or use.kwargs:
            continue
        if use.name in ("int", "float"):
            use.args.append(nodes.Const(0, lineno=use.lineno, environment=tree.environment))


def _keep_repeated_digits(tree: nodes.Template) -> None:
    """Lets `"9" * 4` repeat: one digit that the template itself quotes is meant as text."""
    for product in list(tree.find_all(nodes.Mul)):
        for side in ("left", "right"):
            factor = getattr(product, side)
            if isinstance(factor, nodes.Const) and factor.value in tuple("123456789"):
                # `safe` makes it Markup, which `call_binop` repeats. A digit needs no escaping.
                marked = nodes.Filter(factor, "safe", [], [], None, None, lineno=factor.lineno)
                marked.environment = tree.environment
                setattr(product, side, marked)


def _name_variables(tree: nodes.Template) -> None:
    """Tells each strict filter which variables its value comes from, for its errors."""
    for use in list(tree.find_all(nodes.Filter)):
        mapped = use.args[0] if use.name == "map" and use.args else None
        name = mapped.value if isinstance(mapped, nodes.Const) else use.name
        if name in STRICT_FILTERS and use.node and (paths := dict.fromkeys(_variables(use.node))):
            words = "variable " if len(paths) == 1 else "variables "
            label = nodes.Const(words + ", ".join(map(repr, paths)), environment=tree.environment)
            keyword = nodes.Keyword("variable", label, environment=tree.environment)
            use.kwargs.append(keyword)  # type: ignore[arg-type]  # Jinja's annotation says Pair


def _variables(node: nodes.Node) -> Iterator[str]:
    if path := _path(node):
        yield path
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        yield from _variables(node.node.node)
    else:
        for child in node.iter_child_nodes():
            yield from _variables(child)


def _path(node: nodes.Node) -> str:
    """Such as `order.lines[0].price`, as the template has it; empty for any other expression."""
    if isinstance(node, nodes.Name):
        return node.name
    if isinstance(node, nodes.Getattr) and (parent := _path(node.node)):
        return f"{parent}.{node.attr}"
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        parent, key = _path(node.node), node.arg.value
        return parent and (f"{parent}.{key}" if isinstance(key, str) else f"{parent}[{key}]")
    return ""


def _printable(value: Any) -> Any:
    if value is None:
        return ""
    if callable(value) and not isinstance(value, Undefined):
        # `{{ order.items }}` on an order with no items finds the dict's method.
        if isinstance(getattr(value, "__self__", None), dict | str):
            raise MissingError(value.__name__, nested=True)
        raise FilterError("a macro or function is printed without being called; add ()")
    return value
