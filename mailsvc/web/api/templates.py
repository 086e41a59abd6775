"""Saving, reading and rendering templates."""

from typing import Any

from litestar import delete, get, post, put
from litestar.params import FromPath, JSONBody
from msgspec import Struct

from mailsvc.model import limits
from mailsvc.model.paging import Deleted, Page
from mailsvc.model.parsing import Shape
from mailsvc.templating.admin import Template, TemplateRequest, TemplateSummary
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class Variant(Shape, frozen=True):
    locale: str | None = None


class RenderRequest(Shape, frozen=True):
    variables: dict[str, Any] | None = None
    locale: str | None = None
    timezone: str | None = None
    tenant: str | None = None


class RenderResult(Struct, frozen=True):
    subject: str | None
    html: str | None
    text: str | None


class TemplateController(ApiController):
    path = "/templates"
    tags = ("Templates",)

    @get()
    async def list_templates(self, mail: Mail) -> Page[TemplateSummary]:
        """List templates: saved, from files and built in."""
        return mail.templates.list()

    @get("/{name:str}", dependencies={"variant": query(Variant)})
    async def get_template(
        self, mail: Mail, name: FromPath[str], variant: Query[Variant]
    ) -> Template:
        """Read a template's default variant, or that of `locale`."""
        return mail.templates.get(name, locale=variant.locale)

    @put(
        "/{name:str}",
        example={"subject": "Hi {{ name }}", "html": "<p>Welcome, {{ name }}.</p>"},
        most_bytes=limits.REQUEST_BYTES,
    )
    async def put_template(
        self,
        mail: Mail,
        caller: CurrentCaller,
        name: FromPath[str],
        data: JSONBody[TemplateRequest],
    ) -> Template:
        """Save a template. With `locale`, save that variant and keep the others."""
        return await mail.templates.put(name, caller=caller, **keywords(data))

    @delete("/{name:str}", status_code=200, dependencies={"variant": query(Variant)})
    async def delete_template(
        self, mail: Mail, caller: CurrentCaller, name: FromPath[str], variant: Query[Variant]
    ) -> Deleted:
        """Delete a saved template, or only its variant for `locale`."""
        return await mail.templates.delete(name, locale=variant.locale, caller=caller)

    @post(
        "/{name:str}/render",
        status_code=200,
        example={"variables": {"name": "Ada"}},
        most_bytes=limits.REQUEST_BYTES,
    )
    async def render(
        self, mail: Mail, name: FromPath[str], data: JSONBody[RenderRequest]
    ) -> RenderResult:
        """Render a template without sending it."""
        rendered = await mail.templates.render(
            name,
            variables=data.variables,
            locale=data.locale,
            timezone=data.timezone,
            tenant=data.tenant,
        )
        return RenderResult(rendered.subject, rendered.html, rendered.text)
