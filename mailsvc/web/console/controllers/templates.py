"""The template editor, with its live preview and test send."""

import re
from typing import Any
from urllib.parse import urlencode

from litestar import Controller, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect, Template
from msgspec import field

from mailsvc.model.emails import SendResult
from mailsvc.model.errors import ConflictError, MailError, quoted
from mailsvc.model.parsing import convert
from mailsvc.model.requests import SendRequest
from mailsvc.service.mail_service import MailService
from mailsvc.templating.source import PARTS, Rendered
from mailsvc.web.console import preview
from mailsvc.web.console.forms import optional_bool, read_json, words
from mailsvc.web.console.headers import SANDBOX, preview_headers
from mailsvc.web.console.requests import ConsoleRequest, Mail, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form

#: What the editor holds for a new template.
_STARTER: dict[str, Any] = {
    "subject": "Welcome, {{ name }}",
    "html": "<h1>Hello, {{ name }}</h1>\n<p>We are glad that you are here.</p>\n",
}
_STARTER_VARIABLES = {"name": "Ada"}
#: A mistake in a template is worded as `template 'x', html, line 3: …`.
_PART_IN_ERROR = re.compile(rf"\b({'|'.join(PARTS)})(?:, |: )")


class EditorForm(Form):
    verbatim = PARTS

    #: Only the form for a new template has this field.
    name: str = ""
    subject: str = ""
    html: str = ""
    text: str = ""
    locale: str = ""
    required: str = ""
    priority: str = ""
    expires_in: str = ""
    sensitive: str = ""
    inline_css: str = ""
    # The rest are for the preview and the test send, and are not saved.
    variables: str = ""
    show: str = ""
    tenant: str = ""
    images: str = ""
    to: str = ""
    from_: str = field(default="", name="from")

    def draft(self) -> dict[str, Any]:
        """The template in the editor, as the keywords of `mail.templates.put`."""
        return {
            **{part: getattr(self, part) for part in PARTS if getattr(self, part).strip()},
            **filled(locale=self.locale, priority=self.priority, expires_in=self.expires_in),
            "required": words(self.required),
            "inline_css": bool(self.inline_css),
            "sensitive": optional_bool(self.sensitive),
        }


async def _editor_page(
    request: ConsoleRequest,
    mail: MailService,
    name: str | None = None,
    sent: SendResult | None = None,
) -> Template:
    error = request.posted.error
    if error and error.message.startswith("template "):
        part = _PART_IN_ERROR.search(error.message)
        request.posted.error_field = part[1] if part else None
    provider = sent and (await mail.emails.get(sent.id, caller=request.user)).provider
    return page(
        request,
        "template",
        url("templates", name) if name else url("new-template"),
        saved=mail.templates.get(name, request.query_params.get("locale")) if name else None,
        used_by=mail.topics.using_template(name) if name else (),
        starter=_STARTER,
        hiding=mail.templates.hiding_files(name) if name else (),
        variables=mail.templates.example_variables(name) if name else _STARTER_VARIABLES,
        default_sender=mail.settings.current.sender,
        sent=sent,
        is_silent=provider in mail.providers.names(delivering=False),
    )


class TemplatesController(Controller):
    """Most handlers serve both a new template, whose `name` is None, and a saved one."""

    @get("/templates")
    async def index(self, request: ConsoleRequest, mail: Mail) -> Template:
        templates = sorted(mail.templates.list().data, key=lambda t: t.origin == "built-in")
        problems = await mail.templates.problems()
        return page(request, "templates", url("templates"), templates=templates, problems=problems)

    @get(["/new-template", "/templates/{name:str}"])
    async def editor(
        self, request: ConsoleRequest, mail: Mail, name: FromPath[str | None] = None
    ) -> Template:
        return await _editor_page(request, mail, name)

    @post(["/new-template", "/templates/{name:str}"])
    @on_error(_editor_page)
    async def save(
        self,
        request: ConsoleRequest,
        mail: Mail,
        data: URLEncodedBody[EditorForm],
        name: FromPath[str | None] = None,
    ) -> Redirect:
        if name is None and mail.templates.exists(data.name):
            raise ConflictError(f"name: there is already a template {quoted(data.name)}")
        saved = await mail.templates.put(name or data.name, caller=request.user, **data.draft())
        variant = f"?{urlencode({'locale': saved.locale})}" if saved.locale else ""
        return done(
            mail, f"Saved the template {saved.name}.", url("templates", saved.name) + variant
        )

    @get(["/new-template/preview", "/templates/{name:str}/preview"])
    async def preview_saved(
        self, mail: Mail, name: FromPath[str | None] = None, locale: FromQuery[str | None] = None
    ) -> Template:
        saved = mail.templates.get(name, locale) if name else None
        try:
            if saved:
                variables = mail.templates.example_variables(saved.name)
                rendered = await mail.templates.render(saved.name, variables, locale=saved.locale)
            else:
                rendered = await mail.templates.render("new", _STARTER_VARIABLES, draft=_STARTER)
        except MailError as error:
            return _preview(Rendered(), mistake=error.message)
        return _preview(rendered)

    @post(["/new-template/preview", "/templates/{name:str}/preview"])
    async def preview_draft(
        self, mail: Mail, data: URLEncodedBody[EditorForm], name: FromPath[str | None] = None
    ) -> Template:
        try:
            rendered = await _render_draft(mail, name, data)
        except MailError as error:
            return _preview(Rendered(), mistake=error.message)
        return _preview(rendered, as_text=data.show == "text", remote_images=bool(data.images))

    @post(["/new-template/test", "/templates/{name:str}/test"])
    @on_error(_editor_page)
    async def send_test(
        self,
        request: ConsoleRequest,
        mail: Mail,
        data: URLEncodedBody[EditorForm],
        name: FromPath[str | None] = None,
    ) -> Template:
        rendered = await _render_draft(mail, name, data)
        parts = {part: getattr(rendered, part) for part in (*PARTS, "sensitive")}
        email = convert(
            {"to": data.to, **filled(tenant=data.tenant, **{"from": data.from_}), **parts},
            SendRequest,
        )
        sent = await mail.acceptor.send(email, caller=request.user, inline=True)
        return await _editor_page(request, mail, name, sent)

    @post("/templates/{name:str}/delete")
    @on_error(_editor_page)
    async def delete(
        self,
        request: ConsoleRequest,
        mail: Mail,
        name: FromPath[str],
        locale: FromQuery[str | None] = None,
    ) -> Redirect:
        await mail.templates.delete(name, locale, caller=request.user)
        deleted = f"the {locale} variant of" if locale else "the template"
        return done(mail, f"Deleted {deleted} {name}.", url("templates"))


async def _render_draft(mail: MailService, name: str | None, form: EditorForm) -> Rendered:
    return await mail.templates.render(
        name or form.name or "new",
        read_json(form.variables, "variables"),
        locale=form.locale or None,
        tenant=form.tenant or None,
        draft=form.draft(),
    )


def _preview(
    rendered: Rendered,
    *,
    mistake: str | None = None,
    as_text: bool = False,
    remote_images: bool = False,
) -> Template:
    html = preview.document(rendered.html) if rendered.html and not as_text else None
    return Template(
        "console/template_preview.html",
        context={"rendered": rendered, "html": html, "mistake": mistake, "sandbox": SANDBOX},
        media_type="text/html",
        headers=preview_headers(remote_images=remote_images),
    )
