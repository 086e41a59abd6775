"""Templates."""

from typing import Any

from msgspec import Struct

from mailsvc.model.paging import Deleted, Page
from mailsvc.model.parsing import Shape
from mailsvc.templating.admin import Template, TemplateRequest, TemplateSummary
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes

routes = Routes("Templates")


class Variant(Shape, frozen=True):
    locale: str | None = None


class RenderRequest(Shape, frozen=True):
    variables: dict[str, Any] | None = None
    locale: str | None = None
    timezone: str | None = None


class RenderResult(Struct, frozen=True):
    subject: str | None
    html: str | None
    text: str | None


@routes.add("GET /templates", Access.ADMIN)
async def list_templates(call: Call) -> Page[TemplateSummary]:
    """List templates: saved, from files and built in."""
    return call.mail.templates.list()


@routes.add("GET /templates/{name}", Access.ADMIN, query=Variant)
async def get_template(call: Call) -> Template:
    """Read a template's default variant, or that of `locale`."""
    return call.mail.templates.get(call["name"], **call.query())


@routes.add("PUT /templates/{name}", Access.ADMIN, body=TemplateRequest)
async def put_template(call: Call) -> Template:
    """Save a template. With `locale`, save that variant and keep the others."""
    return await call.mail.templates.put(call["name"], caller=call.caller, **await call.fields())


@routes.add("DELETE /templates/{name}", Access.ADMIN, query=Variant)
async def delete_template(call: Call) -> Deleted:
    """Delete a saved template, or only its variant for `locale`."""
    return await call.mail.templates.delete(call["name"], caller=call.caller, **call.query())


@routes.add("POST /templates/{name}/render", Access.ADMIN, body=RenderRequest)
async def render_template(call: Call) -> RenderResult:
    """Render a template without sending it."""
    rendered = await call.mail.templates.render(call["name"], **await call.fields())
    return RenderResult(rendered.subject, rendered.html, rendered.text)
