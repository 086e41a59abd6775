"""Renders one template at a time. It runs in a render process, which limits time and memory."""

from collections.abc import MutableMapping
from functools import lru_cache
from types import CodeType
from typing import Any

from jinja2 import BaseLoader, Environment, Template, TemplateNotFound

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.text import clean, one_line
from mailsvc.templating.catalog import Catalog
from mailsvc.templating.leftovers import find_leftovers
from mailsvc.templating.render.branding import brand_and_colors, is_senders_brand
from mailsvc.templating.render.errors import Loaded, OutOfTime, explain, explain_leftovers
from mailsvc.templating.render.inlining import inline_css
from mailsvc.templating.render.protocol import Render
from mailsvc.templating.render.sandbox import Sandbox, TooLargeError
from mailsvc.templating.render.variables import missing_variables
from mailsvc.templating.source import PARTS, Part, Rendered, TemplateSource, label


class _Includes(BaseLoader):
    def __init__(self, renderer: "Renderer", part: Part) -> None:
        self._renderer = renderer
        self._part: Part = part

    def load(
        self, environment: Environment, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> Template:
        return self._renderer.include(name, self._part)


class Renderer:
    def __init__(self) -> None:
        self.catalog = Catalog()
        self._sandboxes = {part: Sandbox(part) for part in PARTS}
        for part, sandbox in self._sandboxes.items():
            sandbox.loader = _Includes(self, part)
        # Keyed by the text, so that an edit is never served stale and recompiles nothing else.
        self._compiled = lru_cache(maxsize=512)(self._compile)
        self._locale = ""
        self._loaded: dict[str, Loaded] = {}

    def render(self, work: Render) -> Rendered:
        if work.draft is not None:
            self.check(work.draft)
        source = self.catalog.choose(work.name, work.locale, work.draft)
        if missing := missing_variables(source.required, work.variables):
            names = ", ".join(map(repr, missing))
            words = f"variable {names} is" if len(missing) == 1 else f"variables {names} are"
            raise InvalidRequestError(f"{label(source)}: required {words} missing")
        self._locale = work.locale or source.locale
        given = work.variables.get("brand")
        if given and work.draft is None and self.catalog.is_built_in(work.name, work.locale):
            given = {"name": given} if isinstance(given, str) else given
        elif given and not is_senders_brand(work.brand, given):
            given = None  # the template's own data, such as the brand of a product
        brand, colors = brand_and_colors(work.brand, given)
        # A layout reads `mailsvc`, since the caller's `brand` may lack a key or be anything.
        surroundings: dict[str, Any] = {
            "brand": brand,
            "colors": colors,
            "language": source.locale or "en",
        }
        provided = {
            "brand": brand,
            "locale": self._locale or "en",
            "timezone": work.timezone,
            "mailsvc": surroundings,
        }
        done: dict[Part, str] = {}
        remaining = limits.RENDER_BYTES
        for part in PARTS:
            if _is_absent(source, part):
                continue
            self._loaded = {}
            surroundings["subject"] = done.get("subject", "")
            self._sandboxes[part].globals.update(provided)
            try:
                done[part] = text = self._render_part(source, part, work.variables, remaining)
                remaining -= len(text) if text.isascii() else len(text.encode())
                if remaining < 0:
                    raise TooLargeError
            except (Exception, OutOfTime) as error:
                raise self._mistake(error, source, part) from None
        return Rendered(
            done.get("subject"),
            done.get("html"),
            done.get("text"),
            source.sensitive,
            source.priority,
            source.expires_in,
        )

    def check(self, source: TemplateSource, *, leftovers: bool = True) -> None:
        for part in PARTS:
            if (text := getattr(source, part)) is None:
                continue
            self._loaded = {}
            try:
                self._template(source, part, part)
                found = leftovers and find_leftovers(self._sandboxes[part], clean(text), part)
            except (Exception, OutOfTime) as error:
                raise self._mistake(error, source, part) from None
            if found:
                raise InvalidRequestError(explain_leftovers(_place(source, part), found))

    def include(self, name: str, into: Part) -> Template:
        found = self.catalog.include(str(name), into, self._locale)
        if found is None:
            raise TemplateNotFound(name)
        # Jinja keeps the variables of a `Template` that has been imported, which would carry one
        # mail into the next. So whatever may be imported gets a new one, from the same code.
        return self._template(*found, into, fresh=True)

    def _render_part(
        self, source: TemplateSource, part: Part, variables: dict[str, Any], remaining: int
    ) -> str:
        template = self._template(source, part, part)
        pieces = []
        for piece in template.root_render_func(template.new_context(variables)):
            remaining -= len(piece)
            if remaining < 0:
                raise TooLargeError
            pieces.append(piece)
        text = clean("".join(pieces))
        if part == "subject":
            return one_line(text).strip()
        return inline_css(text) if part == "html" and source.inline_css else text

    def _template(
        self, source: TemplateSource, part: Part, into: Part, *, fresh: bool = False
    ) -> Template:
        place, text = _place(source, part), getattr(source, part)
        self._loaded[place] = Loaded(text)
        code, template = self._compiled(into, place, text)
        if fresh:
            template = Template.from_code(template.environment, code, template.globals)
        self._loaded[place] = Loaded(text, template)
        return template

    def _compile(self, into: Part, place: str, text: str) -> tuple[CodeType, Template]:
        sandbox = self._sandboxes[into]
        code = sandbox.compile_part(clean(text), place)
        return code, Template.from_code(sandbox, code, sandbox.globals)

    def _mistake(
        self, error: BaseException, source: TemplateSource, part: Part
    ) -> InvalidRequestError:
        return InvalidRequestError(explain(error, _place(source, part), self._loaded))


def _is_absent(source: TemplateSource, part: Part) -> bool:
    """Whether to leave the part out. A blank body counts as absent if the other body has text."""
    text: str | None = getattr(source, part)
    if text is None or part == "subject":
        return text is None
    other = source.text if part == "html" else source.html
    return (not text or text.isspace()) and bool(other and not other.isspace())


def _place(source: TemplateSource, part: Part) -> str:
    # It is also the name that Jinja compiles under, where a quote breaks the code for an inline if.
    return f"{label(source)}, {part}".replace("'", "`")
