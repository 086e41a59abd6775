"""The template editor, with its live preview and test send."""

import re
from typing import Any
from urllib.parse import urlencode

from litestar.response.base import ASGIResponse

from mailsvc.model.emails import SendResult
from mailsvc.model.errors import ConflictError, MailError, quoted
from mailsvc.model.parsing import convert
from mailsvc.model.requests import SendRequest
from mailsvc.templating.admin import Template
from mailsvc.templating.source import PARTS, Rendered
from mailsvc.web.console import preview
from mailsvc.web.console.page import Pages, url_of
from mailsvc.web.console.visit import Visit

pages = Pages()
_SAVED, _NEW = "/templates/{name}", "/new-template"
_STARTER: dict[str, Any] = {
    "subject": "Welcome, {{ name }}",
    "html": "<h1>Hello, {{ name }}</h1>\n<p>We are glad that you are here.</p>\n",
}
_STARTER_VARIABLES = {"name": "Ada"}
#: A mistake in a template is worded as `template 'x', html, line 3: …`.
_PART = re.compile(rf"\b({'|'.join(PARTS)})(?:, |: )")


@pages.get("/templates")
async def templates(visit: Visit) -> ASGIResponse:
    listed = sorted(visit.mail.templates.list().data, key=lambda t: t.origin == "built-in")
    library = visit.mail.templates.library
    problems = [*await library.problems(), *await library.leftovers()]
    return visit.show("templates", templates=listed, problems=problems)


@pages.get(_NEW)
@pages.get(_SAVED)
async def editor(visit: Visit, sent: SendResult | None = None) -> ASGIResponse:
    saved = _saved(visit)
    if visit.problem and visit.problem.message.startswith("template "):
        part = _PART.search(visit.problem.message)
        visit.at_fault = part[1] if part else None
    provider = sent and (await visit.mail.emails.get(sent.id, caller=visit.caller)).provider
    return visit.show(
        "template",
        saved=saved,
        starter=_STARTER,
        variables=_example(visit, saved),
        sent=sent,
        is_silent=provider in visit.silent_providers,
    )


@pages.post(_NEW, origin=_NEW)
@pages.post(_SAVED, origin=_SAVED)
async def save(visit: Visit) -> ASGIResponse:
    name, stored = _name(visit), visit.mail.templates
    if "name" not in visit.parameters and stored.library.variants(name):
        raise ConflictError(f"name: there is already a template {quoted(name)}")
    saved = await stored.put(name, caller=visit.caller, **_draft(visit))
    variant = f"?{urlencode({'locale': saved.locale})}" if saved.locale else ""
    return visit.done(f"Saved the template {name}.", url_of(_SAVED, {"name": name}) + variant)


@pages.get(f"{_NEW}/preview")
@pages.get(f"{_SAVED}/preview")
async def preview_saved(visit: Visit) -> ASGIResponse:
    saved = _saved(visit)
    try:
        rendered = await visit.mail.templates.render(
            saved.name if saved else "new",
            _example(visit, saved),
            locale=saved.locale if saved else None,
            draft=None if saved else _STARTER,
        )
    except MailError as error:
        return _framed(visit, Rendered(), error.message)
    return _framed(visit, rendered)


@pages.post(f"{_NEW}/preview", origin=None)
@pages.post(f"{_SAVED}/preview", origin=None)
async def preview_draft(visit: Visit) -> ASGIResponse:
    try:
        return _framed(visit, await _render_draft(visit))
    except MailError as error:
        return _framed(visit, Rendered(), error.message)


@pages.post(f"{_NEW}/test", origin=_NEW)
@pages.post(f"{_SAVED}/test", origin=_SAVED)
async def send_test(visit: Visit) -> ASGIResponse:
    rendered = await _render_draft(visit)
    parts = {name: getattr(rendered, name) for name in (*PARTS, "sensitive")}
    request = convert({"to": visit.form["to"], **visit.form.filled("from"), **parts}, SendRequest)
    sent = await visit.mail.acceptor.send(request, caller=visit.caller, inline=True)
    return await editor(visit, sent)


@pages.post(f"{_SAVED}/delete", origin=_SAVED)
async def delete(visit: Visit) -> ASGIResponse:
    locale = visit.query["locale"] or None
    await visit.mail.templates.delete(visit["name"], locale, caller=visit.caller)
    deleted = f"the {locale} variant of" if locale else "the template"
    return visit.done(f"Deleted {deleted} {visit['name']}.", "/admin/templates")


def _saved(visit: Visit) -> Template | None:
    if "name" not in visit.parameters:
        return None
    return visit.mail.templates.get(visit["name"], visit.query["locale"] or None)


def _name(visit: Visit) -> str:
    return visit.parameters.get("name") or visit.form["name"]


def _example(visit: Visit, saved: Template | None) -> dict[str, Any]:
    library = visit.mail.templates.library
    return library.example_variables(saved.name) if saved else _STARTER_VARIABLES


def _draft(visit: Visit) -> dict[str, Any]:
    form = visit.form
    return {
        **{part: form.exact(part) for part in PARTS if form[part]},
        **form.filled("locale", "priority", "expires_in"),
        "required": form.words("required"),
        "inline_css": bool(form["inline_css"]),
        "sensitive": {"true": True, "false": False}.get(form["sensitive"]),
    }


async def _render_draft(visit: Visit) -> Rendered:
    return await visit.mail.templates.render(
        _name(visit) or "new",
        visit.form.json_object("variables"),
        locale=visit.form["locale"] or None,
        draft=_draft(visit),
    )


def _framed(visit: Visit, rendered: Rendered, mistake: str | None = None) -> ASGIResponse:
    as_text = visit.form["show"] == "text" or not rendered.html
    html = None if as_text else preview.document(rendered.html or "")
    page = visit.render("template_preview", rendered=rendered, html=html, mistake=mistake)
    return preview.framed(page, remote_images=bool(visit.form["images"]))
