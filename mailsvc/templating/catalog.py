"""Every known template, and the rules that choose among origins and locales."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, structs

from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.templating.locales import fallbacks
from mailsvc.templating.source import Part, TemplateSource, label

Origin = Literal["api", "file", "built-in"]
_ORDER: tuple[Origin, ...] = ("api", "file", "built-in")
_ENDINGS: dict[str, Part] = {"html": "html", "txt": "text", "subject": "subject"}


class Entry(Struct, frozen=True):
    origin: Origin
    source: TemplateSource
    #: Why its files can't be read. It still hides later origins: the wrong mail is worse than none.
    problem: str | None = None

    def usable(self) -> TemplateSource:
        if self.problem:
            raise InvalidRequestError(f"{label(self.source)}: {self.problem}")
        return self.source


class Catalog:
    """A snapshot that never changes, so that a render process can keep a copy."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._by_name: dict[str, dict[tuple[Origin, str], Entry]] = {}
        for entry in entries:
            variants = self._by_name.setdefault(entry.source.name, {})
            variants[entry.origin, entry.source.locale] = entry

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def names(self) -> list[str]:
        return sorted(self._by_name)

    def variants(self, name: str) -> list[Entry]:
        """The variants that some locale would get, the default first."""
        locales = sorted({locale for _, locale in self._by_name.get(name, ())})
        winners = ((locale, next(self._matches(name, locale))) for locale in locales)
        return [entry for locale, entry in winners if entry.source.locale == locale]

    def choose(self, name: str, locale: str, draft: TemplateSource | None = None) -> TemplateSource:
        """The variant to send, with what it leaves unset taken from those that it hides."""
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

    def is_built_in(self, name: str, locale: str) -> bool:
        entry = next(self._matches(name, locale), None)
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

    def _matches(self, name: str, locale: str) -> Iterator[Entry]:
        # Origin comes before locale: whoever rewrites a mail doesn't want the old one in Spanish.
        variants = self._by_name.get(name, {})
        for origin in _ORDER:
            for candidate in fallbacks(locale):
                if entry := variants.get((origin, candidate)):
                    yield entry


def unknown_template(name: str) -> NotFoundError:
    return NotFoundError(f"there is no template named {quoted(name)}")
