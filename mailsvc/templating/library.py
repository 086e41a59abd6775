"""The templates of one service: saved through the API, kept in a folder, and built in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mailsvc.model import limits
from mailsvc.model.brand import Brand
from mailsvc.model.errors import InvalidRequestError, Mistakes, check_all
from mailsvc.model.json_size import has_many_values
from mailsvc.model.sharing import off_loop
from mailsvc.templating.catalog import (
    Catalog,
    CatalogEntry,
    builtin_entries,
    builtin_example,
    unknown_template,
)
from mailsvc.templating.derived_text import TextDeriver
from mailsvc.templating.directory import Directory
from mailsvc.templating.locales import normalize_locale, time_zone
from mailsvc.templating.render.pool import Pool
from mailsvc.templating.render.protocol import Check, Render
from mailsvc.templating.render.variables import plain_variables
from mailsvc.templating.source import (
    PARTS,
    Rendered,
    TemplateSource,
    check_name,
    check_options,
    is_blank,
    label,
)


class Library:
    def __init__(self, directory: Path | None) -> None:
        self._directory = None if directory is None else Directory(directory.absolute())
        self._stored: list[CatalogEntry] = []
        self._catalog: Catalog | None = None
        self._pool = Pool()
        self._deriver = TextDeriver(lambda work: self._pool.run(work, self._current()))

    def load(self, stored: Sequence[TemplateSource]) -> None:
        """Replaces the templates that were saved through the API."""
        entries = [CatalogEntry("api", source) for source in stored]
        if entries != self._stored:
            self._stored, self._catalog = entries, None

    async def render(
        self,
        name: str,
        variables: Mapping[str, Any],
        *,
        locale: str | None,
        timezone: str,
        brand: Brand,
        draft: TemplateSource | None = None,
    ) -> Rendered:
        """Renders the best variant for `locale`, or `draft` as if it had been saved."""
        catalog = self._current()
        if draft is not None:
            _check_fields(draft)
        elif name not in catalog and name not in (catalog := self._current(fresh=True)):
            raise unknown_template(name)
        time_zone(timezone)
        locale = normalize_locale(locale, "locale") if locale else ""
        if has_many_values(variables):
            variables = await off_loop(plain_variables, name, variables)
        else:
            variables = plain_variables(name, variables)
        work = Render(name, variables, locale, timezone, brand, draft)
        return await self._pool.run(work, catalog)

    async def text_of(self, rendered: Rendered, *, urgent: bool = False) -> str:
        """The text that its HTML shows."""
        if rendered.derived_text is not None:
            return rendered.derived_text
        return await self._deriver.text_of(rendered.html or "", urgent=urgent)

    async def check(self, source: TemplateSource, *, leftovers: bool = True) -> None:
        """Refuses a template with errors or leftovers. Its includes need not exist yet."""
        if all(getattr(source, part) is None for part in PARTS):
            _check_fields(source)
            raise InvalidRequestError(
                f"{label(source)}: give it html, text or a subject", name="missing_required_field"
            )
        _check_sizes(source)
        mistakes = Mistakes()
        with mistakes:
            _check_fields(source)
        with mistakes:
            await self._pool.run(Check(source.name, source, leftovers), self._current())
        mistakes.raise_if_any()

    def refuse_empty_file(self, name: str, locale: str | None) -> None:
        """For a mail that came out blank. A template that has any code may mean it to be."""
        entry = self._current().best(name, normalize_locale(locale, "locale") if locale else "")
        if entry and entry.origin == "file" and is_blank(entry.source):
            raise InvalidRequestError(_empty_file(entry.source))

    def variants(self, name: str) -> list[tuple[str, TemplateSource]]:
        """The origin and source of each variant in effect, default first; none if it is unknown."""
        return [(entry.origin, entry.source) for entry in self._current().variants(name)]

    def names(self) -> list[str]:
        return self._current(fresh=True).names()

    def example_variables(self, name: str) -> dict[str, Any]:
        """Variables to preview a template with. For a user's own, they are guessed from it."""
        from mailsvc.templating.examples import guess_variables

        catalog = self._current()
        example: dict[str, Any] = {}
        for entry in reversed(catalog.variants(name)):
            if entry.origin != "built-in":
                example |= guess_variables(entry.source, catalog)
        return plain_variables(name, example | builtin_example(name))

    async def problems(self) -> list[str]:
        """What is wrong with the files in the folder, a sentence each."""
        if self._directory is None:
            return []
        self._current(fresh=True)
        problems = list(self._directory.stray_files)
        for entry in self._directory.entries:
            if refusal := await self._refusal(entry, leftovers=False):
                problems.append(refusal)
        return problems

    async def leftovers(self) -> list[str]:
        """A warning for each saved template or file that renders, but probably not as intended."""
        self._current(fresh=True)
        found = []
        for entry in [*self._stored, *(self._directory.entries if self._directory else ())]:
            if await self._refusal(entry, leftovers=False):
                continue  # it is among the problems
            if refusal := await self._refusal(entry, leftovers=True):
                found.append(refusal)
            elif entry.origin == "file" and self._sends_blank(entry.source):
                found.append(_empty_file(entry.source))
        return found

    def hidden_files(self) -> list[tuple[str, str]]:
        """The name and locale of each file that is not used, because a saved template hides it."""
        catalog = self._current(fresh=True)
        files = (entry.source for entry in (self._directory.entries if self._directory else ()))
        winners = ((file, catalog.best(file.name, file.locale)) for file in files)
        return [(file.name, file.locale) for file, used in winners if used and used.origin == "api"]

    def _sends_blank(self, source: TemplateSource) -> bool:
        """Whether it would send an empty email. With no subject, it is probably an include."""
        is_mail = source.subject is not None or bool(builtin_example(source.name))
        return is_mail and is_blank(source)

    async def _refusal(self, entry: CatalogEntry, *, leftovers: bool) -> str | None:
        try:
            await self.check(entry.usable(), leftovers=leftovers)
        except InvalidRequestError as error:
            return error.message
        return None

    async def close(self) -> None:
        await self._pool.close()

    def _current(self, *, fresh: bool = False) -> Catalog:
        changed = self._directory is not None and self._directory.refresh(force=fresh)
        if changed or self._catalog is None:
            files = self._directory.entries if self._directory else []
            self._catalog = Catalog([*self._stored, *files, *builtin_entries()])
        return self._catalog


def _empty_file(source: TemplateSource) -> str:
    return f"{label(source)}: its file is empty; for a mail with no body, write {{# no body #}}"


def _check_fields(source: TemplateSource) -> None:
    check_all(lambda: check_name(source.name, "name"), lambda: check_options(source))
    _check_sizes(source)


def _check_sizes(source: TemplateSource) -> None:
    for part in PARTS:
        if len(getattr(source, part) or "") > limits.RENDER_BYTES:
            raise InvalidRequestError(
                f"{label(source)}, {part}: over the limit of {limits.RENDER_BYTES >> 20} MB"
            )
