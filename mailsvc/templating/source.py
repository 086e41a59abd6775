"""A template as it is written, and what rendering it gives."""

import re
from typing import Literal

from msgspec import Struct

from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.times import parse_duration

Part = Literal["subject", "html", "text"]
PARTS: tuple[Part, ...] = ("subject", "html", "text")

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_PRIORITIES = ("high", "normal", "bulk")


class TemplateSource(Struct, frozen=True):
    """One variant of a template."""

    name: str
    #: Normalized; empty for the default variant.
    locale: str = ""
    subject: str | None = None
    html: str | None = None
    text: str | None = None
    required: tuple[str, ...] = ()
    inline_css: bool = False
    sensitive: bool | None = None
    priority: str | None = None
    expires_in: str | None = None


class Rendered(Struct, frozen=True):
    """The finished parts, and the template's defaults for the email that carries them."""

    subject: str | None = None
    html: str | None = None
    text: str | None = None
    sensitive: bool | None = None
    priority: str | None = None
    expires_in: str | None = None
    #: The text of `html`, if there is no `text` and it has been derived already.
    derived_text: str | None = None


def check_name(name: str, field: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"{field}: {quoted(name)} is not a template name; use up to 100 letters, digits, "
            "'_', '-' and '.', not starting with '-' or '.'"
        )
    return name


def check_options(source: TemplateSource) -> None:
    if source.priority is not None and source.priority not in _PRIORITIES:
        raise InvalidRequestError(
            f"priority: {quoted(source.priority)} is not one of high, normal and bulk"
        )
    if source.expires_in is not None:
        parse_duration(source.expires_in, "expires_in")
    if not all(name.strip() for name in source.required):
        raise InvalidRequestError("required: a variable's name cannot be empty")


def is_blank(template: TemplateSource | Rendered) -> bool:
    """Whether neither body has anything but white space."""
    return all(not body or body.isspace() for body in (template.html, template.text))


def label(source: TemplateSource) -> str:
    """How error messages name a variant."""
    return f"template {source.name!r}" + (f" ({source.locale})" if source.locale else "")
