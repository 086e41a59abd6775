"""Every known template, the built-in ones too, and the rules that choose an origin and a locale."""

import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Literal

from msgspec import Struct, structs

from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.shipped import shipped
from mailsvc.templating.locales import fallbacks
from mailsvc.templating.source import Part, TemplateSource, label

Origin = Literal["api", "file", "built-in"]
_ORDER: tuple[Origin, ...] = ("api", "file", "built-in")
_ENDINGS: dict[str, Part] = {"html": "html", "txt": "text", "subject": "subject"}
_DEFAULT_LOCALE = "en"


class CatalogEntry(Struct, frozen=True):
    origin: Origin
    source: TemplateSource
    #: Why its files can't be read. It still overrides a built-in template, so that the send fails
    #: instead of using the wrong one.
    problem: str | None = None

    def usable(self) -> TemplateSource:
        if self.problem:
            raise InvalidRequestError(f"{label(self.source)}: {self.problem}")
        return self.source


class Catalog:
    """A snapshot that never changes, so that a render process can keep a copy."""

    def __init__(self, entries: Iterable[CatalogEntry] = ()) -> None:
        self._by_name: dict[str, dict[tuple[Origin, str], CatalogEntry]] = {}
        for entry in entries:
            variants = self._by_name.setdefault(entry.source.name, {})
            variants[entry.origin, entry.source.locale] = entry

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def names(self) -> list[str]:
        return sorted(self._by_name)

    def variants(self, name: str) -> list[CatalogEntry]:
        """The variants that some locale would get, the default first."""
        locales = sorted({locale for _, locale in self._by_name.get(name, ())})
        winners = ((locale, next(self._matches(name, locale))) for locale in locales)
        return [entry for locale, entry in winners if entry.source.locale == locale]

    def choose(self, name: str, locale: str, draft: TemplateSource | None = None) -> TemplateSource:
        """The variant to send. Options that it leaves unset come from the variants it overrides."""
        if draft is not None:
            replaced = self._by_name.get(name, {}).get(("api", draft.locale))
            matches = [each for each in self._matches(name, draft.locale) if each is not replaced]
        elif not (matches := list(self._matches(name, locale)) or list(self._matches(name, "en"))):
            if name not in self:
                raise unknown_template(name)
            known = ", ".join(entry.source.locale for entry in self.variants(name))
            wanted = f" and none for {locale}" if locale else ""
            raise InvalidRequestError(
                f"template {name!r} has no default variant{wanted}; its locales are {known}"
            )
        chosen = draft or matches[0].usable()
        inherited: dict[str, Any] = {}
        for field in ("subject", "sensitive", "priority", "expires_in"):
            if getattr(chosen, field) is None:
                values = (getattr(entry.source, field) for entry in matches)
                inherited[field] = next((value for value in values if value is not None), None)
        return structs.replace(chosen, **inherited)

    def best(self, name: str, locale: str) -> CatalogEntry | None:
        """The entry that `choose` starts from."""
        return next(self._matches(name, locale), None) or next(self._matches(name, "en"), None)

    def is_built_in(self, name: str, locale: str) -> bool:
        entry = self.best(name, locale)
        return entry is not None and entry.origin == "built-in"

    def include(self, name: str, part: Part, locale: str) -> tuple[TemplateSource, Part] | None:
        """What `extends`, `include` or `import` means by a name: `footer`, or `footer.html`."""
        stem, _, ending = name.rpartition(".")
        if name not in self and ending in _ENDINGS:
            name, part = stem, _ENDINGS[ending]
        for wanted in (locale, "en"):
            for entry in self._matches(name, wanted):
                if getattr(entry.usable(), part) is not None:
                    return entry.source, part
        return None

    def _matches(self, name: str, locale: str) -> Iterator[CatalogEntry]:
        # Origin comes before locale: a user's own template must also override built-in
        # translations.
        variants = self._by_name.get(name, {})
        for origin in _ORDER:
            for candidate in fallbacks(locale):
                if entry := variants.get((origin, candidate)):
                    yield entry


def unknown_template(name: str) -> NotFoundError:
    return NotFoundError(f"there is no template named {quoted(name)}")


@cache
def builtin_entries() -> tuple[CatalogEntry, ...]:
    folder = shipped("templates") / "mail"
    sources = [
        TemplateSource(
            path.stem,
            html=path.read_text("utf-8"),
            text=path.with_suffix(".txt").read_text("utf-8"),
        )
        for path in sorted(folder.glob("*.html"))
    ]
    for path in sorted((folder / "locales").glob("*.toml")):
        for name, wording in tomllib.loads(path.read_text("utf-8")).items():
            options = _settings()[name]
            sources.append(
                TemplateSource(
                    name,
                    "" if path.stem == _DEFAULT_LOCALE else path.stem,
                    wording["subject"],
                    # One body serves both parts: the layout and the macros have a form for each.
                    html=wording["body"],
                    text=wording["body"],
                    required=tuple(options["required"]),
                    sensitive=options.get("sensitive"),
                    priority=options.get("priority"),
                    expires_in=options.get("expires_in"),
                )
            )
    return tuple(CatalogEntry("built-in", source) for source in sources)


def builtin_example(name: str) -> dict[str, Any]:
    """Sample variables for a built-in template; none for any other name."""
    example: dict[str, Any] = _settings().get(name, {}).get("example", {})
    return example


@cache
def _settings() -> dict[str, Any]:
    return tomllib.loads((shipped("templates") / "mail" / "settings.toml").read_text("utf-8"))
