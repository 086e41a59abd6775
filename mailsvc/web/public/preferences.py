"""The pages under /u/, where a recipient unsubscribes or chooses what they get.

The signed token in the URL is the only credential, so there is no session and no CSRF token. A GET
changes nothing, since mail scanners follow links.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from litestar import Controller, Litestar, Request, get, post
from litestar.datastructures import State
from litestar.di import NamedDependency, Provide
from litestar.params import FromPath, URLEncodedBody
from litestar.plugins.jinja import JinjaTemplateEngine
from litestar.response import Template
from litestar.template import TemplateConfig

from mailsvc.model.brand import palette
from mailsvc.model.errors import InvalidRequestError, MailError, NotFoundError, messages_of
from mailsvc.router.recipients.links import Link
from mailsvc.router.recipients.overview import (
    SWITCHABLE,
    ChannelChoice,
    ChoicesRecord,
    TopicChannel,
)
from mailsvc.router.recipients.quiet_hours import DAYS
from mailsvc.router.recipients.recipient import EMAIL
from mailsvc.service.mail_service import MailService
from mailsvc.web.errors import error_reply
from mailsvc.web.forms import FormRequest, ticked
from mailsvc.web.pages import environment
from mailsvc.web.public.preference_form import (
    DIGESTS,
    PreferenceForm,
    form_for,
    mistakes_by_control,
)
from mailsvc.web.public.wording import words_for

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


async def _read_form(request: PageRequest) -> None:
    await request.form()


class PreferencesController(Controller):
    path = "/u/{token:str}"

    @get()
    async def preferences(self, request: PageRequest, mail: Mail, token: FromPath[str]) -> Template:
        return _preferences_page(request, await mail.choices.get(mail.choices.open_link(token)))

    @post(before_request=_read_form)
    async def choose(
        self,
        request: PageRequest,
        mail: Mail,
        token: FromPath[str],
        data: URLEncodedBody[PreferenceForm],
    ) -> Template:
        link = mail.choices.open_link(token)
        if data.shown:
            record = await mail.choices.choose_emails(link, ticked(data.shown), ticked(data.wanted))
            return _preferences_page(request, record)
        try:
            return _preferences_page(request, await mail.choices.update(link, **data.changes()))
        except InvalidRequestError as error:
            return _preferences_page(request, await mail.choices.get(link), data, error)

    @get("/unsubscribe")
    async def confirm(self, request: PageRequest, mail: Mail, token: FromPath[str]) -> Template:
        link = mail.choices.open_link(token)
        return _unsubscribe_page(request, link, await mail.choices.get(link))

    @post("/unsubscribe")
    async def unsubscribe(self, request: PageRequest, mail: Mail, token: FromPath[str]) -> Template:
        """One click (RFC 8058 §3.2): the body may have either form encoding, so it is not read."""
        link = mail.choices.open_link(token)
        return _unsubscribe_page(request, link, await mail.choices.unsubscribe(link))


def _preferences_page(
    request: PageRequest,
    record: ChoicesRecord,
    typed: PreferenceForm | None = None,
    error: InvalidRequestError | None = None,
) -> Template:
    return _page(
        request,
        "preferences",
        record.locale,
        error.status if error else 200,
        record=record,
        form=typed or form_for(record),
        mistakes=mistakes_by_control(messages_of(error)) if error else {},
        saved=request.method == "POST",
        switchable=SWITCHABLE,
        digests=DIGESTS,
        days=DAYS,
    )


def _unsubscribe_page(request: PageRequest, link: Link, record: ChoicesRecord) -> Template:
    linked = [topic for topic in record.topics if topic.topic in link.topics]
    optional = [topic for topic in linked if not topic.mandatory]
    switches: Sequence[TopicChannel | ChannelChoice] = record.channels
    if optional:
        switches = [each for topic in optional for each in topic.channels]
    by_email = [each.subscribed for each in switches if each.channel == EMAIL]
    return _page(
        request,
        "unsubscribe",
        record.locale,
        200,
        email=record.email,
        linked=linked,
        optional=optional,
        is_subscribed=any(by_email) or not by_email,
        token=request.path_params["token"],
    )


def _problem_page(request: PageRequest, error: MailError) -> Template:
    return _page(request, "problem", None, error.status, gone=isinstance(error, NotFoundError))


def _page(
    request: PageRequest, name: str, locale: str | None, status: int, **context: Any
) -> Template:
    mail: MailService = request.app.state.mail
    brand = mail.tenants.brand(_tenant_in(mail, request.path_params.get("token", "")))
    words = words_for(locale, request.headers.get("accept-language", ""))
    context.update(words=words, brand=brand, colors=palette(brand.color))
    return Template(
        f"pages/{name}.html",
        context=context,
        status_code=status,
        media_type="text/html",
        headers=_HEADERS,
    )


def _tenant_in(mail: MailService, token: str) -> str | None:
    try:
        return mail.choices.open_link(token).tenant
    except NotFoundError:
        return None
