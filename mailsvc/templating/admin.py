"""`mail.templates`: saves, lists and renders templates, including files and built-in ones."""

import builtins
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Never

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.cache import Section
from mailsvc.config.core import Core
from mailsvc.config.tenants import with_tenant
from mailsvc.model import limits
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.errors import ConflictError, InvalidRequestError, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page
from mailsvc.model.parsing import Shape, from_keywords, parse
from mailsvc.model.requests import PriorityName
from mailsvc.model.text import clean
from mailsvc.templating import queries
from mailsvc.templating.library import Library
from mailsvc.templating.locales import fallbacks, normalize_locale
from mailsvc.templating.queries import SavedTemplate
from mailsvc.templating.source import Rendered, TemplateSource, label


class TemplateRequest(Shape, frozen=True):
    subject: str | None = None
    html: str | None = None
    text: str | None = None
    locale: str | None = None
    required: (
        Annotated[list[Annotated[str, Meta(max_length=1000)]], Meta(max_length=1000)] | None
    ) = None
    inline_css: bool = False
    #: Defaults for the emails that use it.
    sensitive: bool | None = None
    priority: PriorityName | None = None
    expires_in: str | None = None
    #: Variables for the console's preview. If left out, the saved ones are kept.
    example: dict[str, Any] | None = None


class TemplateSummary(Struct, frozen=True, kw_only=True):
    object: Literal["template"] = "template"
    id: str
    name: str
    #: `api`, `file` or `built-in`.
    origin: str
    subject: str | None
    #: The languages in which it has a variant, besides the default one.
    locales: list[str]


class Template(TemplateSummary, frozen=True, kw_only=True):
    locale: str | None
    html: str | None
    text: str | None
    required: list[str]
    inline_css: bool
    sensitive: bool | None
    priority: str | None
    expires_in: str | None


class TemplateVersion(Struct, frozen=True):
    id: int
    replaced_at: datetime
    #: The name of the key that saved the next version.
    replaced_by: str


class Templates:
    def __init__(self, core: Core, library: Library) -> None:
        self.library = library
        self._core = core
        self._cache = core.cache
        self._examples: dict[tuple[str, str], dict[str, Any]] = {}
        core.cache.keep(Section.TEMPLATES, queries.read_all, self._load)

    def get(self, name: str, locale: str | None = None) -> Template:
        """The variant for `locale`, or the default one if no locale is given."""
        wanted = normalize_locale(locale, "locale") if locale else None
        for origin, source in self.library.variants(name):
            if wanted in (None, source.locale):
                return self._record(origin, source)
        raise NotFoundError(
            f"there is no template {quoted(name)}" + (f" in {wanted}" if wanted else "")
        )

    def exists(self, name: str) -> bool:
        return bool(self.library.variants(name))

    def example_variables(self, name: str, locale: str | None = None) -> dict[str, Any]:
        """Variables to preview a template with: those saved with it, or else a guess."""
        for each in (locale or "", "", *self._locales(name)):
            if saved := self._examples.get((name, each)):
                return saved
        return self.library.example_variables(name)

    async def versions(
        self, name: str, locale: str | None = None
    ) -> builtins.list[TemplateVersion]:
        """The earlier versions of one saved variant, newest first."""
        wanted = normalize_locale(locale, "locale") if locale else ""
        rows = await self._core.database.read(queries.list_versions, clean(name), wanted)
        return [TemplateVersion(r.id, to_datetime(r.replaced_at), r.replaced_by) for r in rows]

    async def version(self, name: str, id: int) -> Template:
        """A variant as it once was."""
        return self._record("api", (await self._version(name, id)).source)

    async def restore(self, name: str, id: int, *, caller: Caller = LOCAL) -> Template:
        """Saves an earlier version again. What it replaces becomes a version in turn."""
        return await self._save(await self._version(name, id), caller, "template.restored")

    def overridden_locales(self, name: str, locale: str | None = None) -> builtins.list[str]:
        """The translations from files or built in that saving this variant would override."""
        return [
            source.locale
            for origin, source in self.library.variants(name)
            if origin != "api" and (locale or "") in fallbacks(source.locale)[1:]
        ]

    async def problems(self) -> builtins.list[str]:
        """One sentence for each template that is broken, or that renders but looks wrong."""
        library = self.library
        return [*await library.problems(), *await library.leftovers(), *self.hiding_files()]

    def hiding_files(self, name: str | None = None) -> builtins.list[str]:
        """One sentence for each file, of that template or any, that a saved template hides."""
        return [
            f"the saved {label(TemplateSource(*file))} hides the file of the same name, "
            "so changes to the file have no effect"
            for file in self.library.hidden_files()
            if name in (None, file[0])
        ]

    async def put(
        self,
        name: str,
        /,
        *,
        subject: str | None = None,
        html: str | None = None,
        text: str | None = None,
        locale: str | None = None,
        required: Sequence[str] | None = None,
        inline_css: bool = False,
        sensitive: bool | None = None,
        priority: PriorityName | None = None,
        expires_in: str | None = None,
        example: Mapping[str, Any] | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Template:
        """Saves the variant for `locale`, or the default one, and keeps the others."""
        request = from_keywords(
            TemplateRequest,
            unknown,
            subject=subject,
            html=html,
            text=text,
            locale=locale,
            required=required,
            inline_css=inline_css,
            sensitive=sensitive,
            priority=priority,
            expires_in=expires_in,
            example=example,
        )
        source = _source_of(name, request)
        await self.library.check(source)
        if len(msgspec.json.encode(request.example)) > limits.LARGE_BYTES:
            raise InvalidRequestError(f"example: must be at most {limits.LARGE_BYTES >> 10} kB")
        return await self._save(SavedTemplate(source, request.example), caller, "template.saved")

    async def check(self, name: str, draft: Mapping[str, Any]) -> None:
        """Raises what `put` would for these keywords, and saves nothing."""
        await self.library.check(_source_of(name, parse(dict(draft), TemplateRequest)))

    async def delete(
        self, name: str, locale: str | None = None, *, caller: Caller = LOCAL
    ) -> Deleted:
        """Deletes one saved variant, or all. A file or built-in of that name applies again."""
        origin = self.get(name, locale).origin
        wanted = normalize_locale(locale, "locale") if locale else None

        def remove(conn: Connection) -> None:
            if not queries.delete_template(conn, name, wanted):
                raise ConflictError(f"{quoted(name)} is a {origin} template, not a saved one")
            record_change(conn, caller, "template.deleted", name, locale)

        await self._cache.change(Section.TEMPLATES, remove)
        return Deleted("template", name)

    async def render(
        self,
        name: str,
        variables: Mapping[str, Any] | None = None,
        *,
        locale: str | None = None,
        timezone: str | None = None,
        tenant: str | None = None,
        draft: Mapping[str, Any] | None = None,
    ) -> Rendered:
        """`draft` holds keywords of `put`, and is rendered as if it had been saved."""
        core = self._core
        rendered = await self.library.render(
            clean(name),
            with_tenant(variables or {}, core.tenants.named(tenant) if tenant else None),
            locale=locale,
            timezone=timezone or core.settings.current.timezone,
            brand=core.brand_of(tenant),
            draft=None if draft is None else _source_of(name, parse(dict(draft), TemplateRequest)),
        )
        if rendered.text is None and rendered.html:
            text = await self.library.text_of(rendered)
            return msgspec.structs.replace(rendered, text=text, derived_text=None)
        return rendered

    def list(self) -> Page[TemplateSummary]:
        found = (self.get(name) for name in self.library.names())
        return Page(
            data=[
                TemplateSummary(
                    id=t.id, name=t.name, origin=t.origin, subject=t.subject, locales=t.locales
                )
                for t in found
            ]
        )

    def _load(self, saved: Sequence[SavedTemplate]) -> None:
        self._examples = {(s.name, s.locale): example for s, example in saved if example}
        self.library.load([each.source for each in saved])

    async def _save(self, saved: SavedTemplate, caller: Caller, action: str) -> Template:
        source = saved.source

        def save(conn: Connection) -> None:
            queries.save(conn, saved, caller.name)
            record_change(conn, caller, action, source.name, source.locale or None)

        await self._cache.change(Section.TEMPLATES, save)
        return self.get(source.name, source.locale)

    async def _version(self, name: str, id: int) -> SavedTemplate:
        read = self._core.database.read
        if 0 < id < 2**63 and (found := await read(queries.read_version, clean(name), id)):
            return found
        raise NotFoundError(f"the template {quoted(name)} has no version {id}")

    def _record(self, origin: str, source: TemplateSource) -> Template:
        parts = msgspec.structs.asdict(source)
        parts |= {"locale": source.locale or None, "required": [*source.required]}
        return Template(id=source.name, origin=origin, locales=self._locales(source.name), **parts)

    def _locales(self, name: str) -> builtins.list[str]:
        return [source.locale for _, source in self.library.variants(name) if source.locale]


def _source_of(name: str, given: TemplateRequest) -> TemplateSource:
    locale = normalize_locale(given.locale, "locale") if given.locale else ""
    parts: dict[str, Any] = msgspec.structs.asdict(given) | {
        "locale": locale,
        "required": (*(given.required or ()),),
    }
    del parts["example"]
    return TemplateSource(name=name, **parts)
