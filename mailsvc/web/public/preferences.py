"""The pages under /u/, where a recipient unsubscribes or chooses topics.

The signed token in the URL is the only credential, so there is no session and no CSRF token. A GET
changes nothing, since mail scanners follow links.
"""

import tomllib
from functools import cache
from typing import Any, TypeAlias

from litestar import Controller, Litestar, Request, get, post
from litestar.datastructures import State
from litestar.di import NamedDependency, Provide
from litestar.params import FromPath, URLEncodedBody
from litestar.plugins.jinja import JinjaTemplateEngine
from litestar.response import Template
from litestar.template import TemplateConfig

from mailsvc.model.brand import palette
from mailsvc.model.errors import MailError, NotFoundError
from mailsvc.model.shipped import shipped
from mailsvc.router.recipients.subscriptions import SubscriptionChoices
from mailsvc.service.mail_service import MailService
from mailsvc.web.errors import error_reply
from mailsvc.web.forms import Checkboxes, Form, FormRequest, ticked
from mailsvc.web.pages import environment

PageRequest: TypeAlias = Request[Any, Any, State]
Mail: TypeAlias = NamedDependency[MailService]

_FORM_BYTES = 256 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src http: https: data:; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    # The URL is the credential, so it must reach neither the logo's host nor a cache.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Robots-Tag": "noindex",
    "X-Content-Type-Options": "nosniff",
}


def create_public_pages(mail: MailService) -> Litestar:
    return Litestar(
        [PreferencesController],
        state=State({"mail": mail}),
        dependencies={"mail": Provide(lambda: mail, sync_to_thread=False)},
        request_class=FormRequest,
        request_max_body_size=_FORM_BYTES,
        template_config=TemplateConfig(instance=JinjaTemplateEngine.from_environment(environment)),
        exception_handlers={MailError: _problem_page, Exception: error_reply},
        openapi_config=None,
        logging_config=None,
    )


class TopicsForm(Form):
    verbatim = ("shown", "wanted")

    #: The topics that the page listed, and those of them that are switched on.
    shown: Checkboxes = ""
    wanted: Checkboxes = ""


async def _read_form(request: PageRequest) -> None:
    await request.form()


class PreferencesController(Controller):
    path = "/u/{token:str}"

    @get()
    async def preferences(self, request: PageRequest, mail: Mail, token: FromPath[str]) -> Template:
        return _choices_page(request, "preferences", await mail.subscriptions.read(token))

    @post(before_request=_read_form)
    async def choose(
        self,
        request: PageRequest,
        mail: Mail,
        token: FromPath[str],
        data: URLEncodedBody[TopicsForm],
    ) -> Template:
        choices = await mail.subscriptions.choose(token, ticked(data.shown), ticked(data.wanted))
        return _choices_page(request, "preferences", choices)

    @get("/unsubscribe")
    async def confirm(self, request: PageRequest, mail: Mail, token: FromPath[str]) -> Template:
        return _choices_page(request, "unsubscribe", await mail.subscriptions.read(token))

    @post("/unsubscribe")
    async def unsubscribe(self, request: PageRequest, mail: Mail, token: FromPath[str]) -> Template:
        """One click (RFC 8058 §3.2): the body may have either form encoding, so it is not read."""
        return _choices_page(request, "unsubscribe", await mail.subscriptions.unsubscribe(token))


def _choices_page(request: PageRequest, name: str, choices: SubscriptionChoices) -> Template:
    token, saved = request.path_params["token"], request.method == "POST"
    return _page(request, name, choices.locale, 200, overview=choices, token=token, saved=saved)


def _problem_page(request: PageRequest, error: MailError) -> Template:
    return _page(request, "problem", None, error.status, gone=isinstance(error, NotFoundError))


def _page(
    request: PageRequest, name: str, locale: str | None, status: int, **context: Any
) -> Template:
    mail: MailService = request.app.state.mail
    brand = mail.settings.current.brand
    language = _language(locale, request.headers.get("accept-language", ""))
    context.update(
        language=language, words=_words()[language], brand=brand, colors=palette(brand.color)
    )
    return Template(
        f"pages/{name}.html",
        context=context,
        status_code=status,
        media_type="text/html",
        headers=_HEADERS,
    )


def _language(locale: str | None, accepted: str) -> str:
    """The recipient's language if there is a translation, else their browser's, else English."""
    known = {name[:2]: name for name in _words()}
    wanted = (tag.partition(";")[0].strip().lower() for tag in (locale or "", *accepted.split(",")))
    return next(filter(None, (known.get(tag.partition("-")[0]) for tag in wanted)), "en")


@cache
def _words() -> dict[str, dict[str, str]]:
    """The pages' text, by language."""
    return tomllib.loads((shipped("templates") / "pages" / "words.toml").read_text("utf-8"))
