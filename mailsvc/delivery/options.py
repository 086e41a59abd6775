"""What an email's headers can ask for: its options (`X-Mailsvc-*`), and Anymail's tags."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mailsvc.model import limits, values
from mailsvc.model.clock import DAY
from mailsvc.model.emails import Priority, read_priority
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.parsing import decode_json
from mailsvc.model.requests import Tag
from mailsvc.model.text import clean_all
from mailsvc.model.times import parse_duration
from mailsvc.templating.locales import normalize_locale

HEADER_PREFIX = "x-mailsvc-"
DEFAULT_EXPIRY = 5 * DAY

_PROVIDERS_CHARACTERS = 5000


@dataclass(frozen=True, slots=True)
class Options:
    priority: Priority = Priority.NORMAL
    expires_in: int = DEFAULT_EXPIRY
    sensitive: bool = False
    session_id: str | None = None
    providers: tuple[str, ...] = ()
    tenant: str | None = None
    #: For the template. Resend's SDKs have no other way to give these.
    locale: str | None = None
    timezone: str | None = None


def _label(value: Any, field: str) -> str:
    label = values.text(value, field)
    if not 0 < len(label) <= limits.LABEL_CHARACTERS:
        raise InvalidRequestError(f"{field}: must have 1 to {limits.LABEL_CHARACTERS} characters")
    return label


def _providers(value: object, field: str) -> tuple[str, ...]:
    written = value if isinstance(value, list) else [value]
    if sum(len(str(each)) for each in written) > _PROVIDERS_CHARACTERS:
        raise InvalidRequestError(
            f"{field}: at most {_PROVIDERS_CHARACTERS} characters are allowed"
        )
    return tuple(sorted(set(values.words(value, field))))


_READERS: dict[str, values.Reader] = {
    "priority": read_priority,
    "expires_in": parse_duration,
    "sensitive": values.boolean,
    "session_id": _label,
    "providers": _providers,
    "tenant": _label,
    "locale": normalize_locale,
    "timezone": values.timezone,
}
_DEFAULTS = Options()


def read_options(headers: Mapping[str, str], request: object, template: object) -> Options:
    """A field of `request` wins over its `X-Mailsvc-*` header, and that over the template."""
    in_headers = {}
    for header, value in headers.items():
        name = header.strip().lower().removeprefix(HEADER_PREFIX).replace("-", "_")
        if name not in _READERS:
            raise InvalidRequestError(
                f"headers: unknown header {quoted(header)}; the X-Mailsvc- headers are "
                "Priority, Expires-In, Sensitive, Session-Id, Providers, Tenant, Locale "
                "and Timezone"
            )
        in_headers[name] = _READERS[name](value, f"headers.{header}")
    found = {}
    for name, read in _READERS.items():
        if (given := getattr(request, name, None)) is not None:
            found[name] = read(given, name)
        elif name in in_headers:
            found[name] = in_headers[name]
        elif (given := getattr(template, name, None)) is not None:
            found[name] = read(given, name)
    return Options(**found) if found else _DEFAULTS


def split_headers(headers: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The option headers, and those that are sent."""
    options = {n: v for n, v in headers.items() if n.strip().lower().startswith(HEADER_PREFIX)}
    return options, {n: v for n, v in headers.items() if n not in options} if options else headers


def with_header_tags(given: Sequence[Tag], headers: Iterable[tuple[str, str]]) -> Sequence[Tag]:
    """Adds the tags in `X-Tags` and `X-Metadata`. It skips what cannot be one, or is over."""
    found = [
        Tag(name=name, value=value)
        for header, written in headers
        for name, value in _pairs_in(header.lower(), written)
        if 0 < len(name) <= limits.LABEL_CHARACTERS >= len(value)
    ]
    return [*dict.fromkeys([*given, *found])][: limits.TAGS] if found else given


def _pairs_in(header: str, written: str) -> list[tuple[str, str]]:
    """Anymail writes a JSON list of tags, and a JSON object of metadata."""
    if header not in ("x-tags", "x-metadata"):
        return []
    try:
        items = clean_all(decode_json(written))
    except InvalidRequestError:
        return []
    if header == "x-tags" and isinstance(items, list):
        # Split as the `tag` filter splits, so that it finds a tag with a colon in it.
        parts = (_as_text(item).partition(":") for item in items if _is_scalar(item))
        return [(name, value) for name, _, value in parts]
    if header == "x-metadata" and isinstance(items, dict):
        return [(name, _as_text(item)) for name, item in items.items() if _is_scalar(item)]
    return []


def _is_scalar(item: object) -> bool:
    return isinstance(item, str | int | float)


def _as_text(item: object) -> str:
    return item if isinstance(item, str) else json.dumps(item)
