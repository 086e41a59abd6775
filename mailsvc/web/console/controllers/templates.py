"""The template editor, with its live preview and test send."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from litestar import Controller, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect, Template
from msgspec import field

from mailsvc.model.emails import SendResult
from mailsvc.model.errors import (
    ConflictError,
    InvalidRequestError,
    MailError,
    Mistakes,
    NotFoundError,
    quoted,
)
from mailsvc.model.parsing import convert
from mailsvc.model.requests import SendRequest
from mailsvc.service.mail_service import MailService
from mailsvc.templating.admin import Template as SavedVariant
from mailsvc.templating.locales import normalize_locale
from mailsvc.templating.source import PARTS, Rendered
from mailsvc.web.console import preview
from mailsvc.web.console.forms import optional_bool, read_json, split_list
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
    variables: str = ""
    #: Set if the page showed a language that had no variant, so that none is overwritten.
    is_new: str = ""
    # The rest are for the preview and the test send, and are not saved.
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
            "required": split_list(self.required),
            "inline_css": bool(self.inline_css),
            "sensitive": optional_bool(self.sensitive),
        }


class RestoreForm(Form):
    version: int = 0


async def _editor_page(
    request: ConsoleRequest,
    mail: MailService,
    name: str | None = None,
    sent: SendResult | None = None,
) -> Template:
    provider = sent and (await mail.emails.get(sent.id, caller=request.user)).provider
    shown = {"sent": sent, "is_silent": provider in mail.providers.names(delivering=False)}
    if name is None:
        new = {"saved": None, "shown": _STARTER, "variables": _STARTER_VARIABLES, "locale": ""}
        return page(request, "template", url("new-template"), **new, **shown)
    locale = ""
    try:
        locale = _locale(request)
    except InvalidRequestError as error:
        request.posted.error = error
        request.posted.labels["locale"] = "Language"
    saved, version = _variant(mail, name, locale), request.query_params.get("version", "")
    is_number = version.isascii() and version.isdigit() and len(version) < 19
    earlier = await mail.templates.version(name, int(version)) if is_number else None
    return page(
        request,
        "template",
        url("templates", name),
        saved=saved,
        shown=earlier or saved,
        locale=locale,
        is_new=(saved.locale or "") != locale,
        version=earlier and int(version),
        versions=await mail.templates.versions(name, locale),
        overridden=mail.templates.overridden_locales(name, locale),
        used_by=mail.topics.using_template(name),
        hiding=mail.templates.hiding_files(name),
        variables=mail.templates.example_variables(name, locale),
        **shown,
    )


def _locale(request: ConsoleRequest) -> str:
    """The language whose tab is open. It is empty for the default."""
    written = request.query_params.get("locale")
    return normalize_locale(written, "locale") if written else ""


def _variant(mail: MailService, name: str, locale: str) -> SavedVariant:
    """The variant in that language, or else the one that a new variant starts from."""
    with suppress(NotFoundError):
        return mail.templates.get(name, locale)
    return mail.templates.get(name)


class TemplatesController(Controller):
    """Most handlers serve both a new template, whose `name` is None, and a saved one."""

    @get("/templates")
    async def index(self, request: ConsoleRequest, mail: Mail) -> Template:
        templates = sorted(mail.templates.list().data, key=lambda t: t.origin == "built-in")
        problems = await mail.templates.problems()
        # A template that has no default variant opens in its first language.
        first = {each.name: mail.templates.get(each.name).locale for each in templates}
        shown = {"templates": templates, "problems": problems, "first_locales": first}
        return page(request, "templates", url("templates"), **shown)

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
        before = _variant(mail, name, data.locale) if name else None
        is_there = before is not None and (before.locale or "") == data.locale
        if data.is_new and is_there:
            raise ConflictError("someone has saved this language meanwhile; copy your text first")
        mistakes, example = Mistakes(), None
        with mistakes:
            example = read_json(data.variables, "variables") or {}
        with mistakes:
            await mail.templates.check(name or data.name, data.draft())
        mistakes.raise_if_any()
        # Example variables that we guessed are saved only if edited, so that the guess keeps
        # following the template.
        is_typed = request.posted.changed("variables") or name is None
        draft = data.draft()
        if before and before.text == before.html == data.html:
            # A built-in body renders its own text part, which is better than a derived one.
            draft.setdefault("text", before.text)
        saved = await mail.templates.put(
            name or data.name, caller=request.user, example=example if is_typed else None, **draft
        )
        notice = f"Saved the template {saved.name}."
        if before and saved.text and saved.text == before.text and saved.html != before.html:
            notice += " Its text part is as it was. Empty it, and it is made from the HTML."
        return done(mail, notice, _url_of(saved))

    @post("/templates/{name:str}/restore")
    @on_error(_editor_page)
    async def restore(
        self,
        request: ConsoleRequest,
        mail: Mail,
        name: FromPath[str],
        data: URLEncodedBody[RestoreForm],
    ) -> Redirect:
        saved = await mail.templates.restore(name, data.version, caller=request.user)
        return done(mail, "Restored. What it replaced is now an earlier version.", _url_of(saved))

    @get(["/new-template/preview", "/templates/{name:str}/preview"])
    async def preview_saved(
        self, mail: Mail, name: FromPath[str | None] = None, locale: FromQuery[str] = ""
    ) -> Template:
        saved = _variant(mail, name, locale) if name else None
        try:
            if saved:
                variables = mail.templates.example_variables(saved.name, saved.locale)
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


def _url_of(saved: SavedVariant) -> str:
    query = f"?{urlencode({'locale': saved.locale})}" if saved.locale else ""
    return url("templates", saved.name) + query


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
