"""The pages under /u/, where a recipient unsubscribes. The signed link is the only credential.

A GET changes nothing, since mail scanners follow links.
"""

import tomllib
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeAlias
from urllib.parse import parse_qs

from litestar import Request
from litestar.handlers import HTTPRouteHandler
from litestar.response.base import ASGIResponse
from litestar.types import ControllerRouterHandler

from mailsvc.model.brand import palette
from mailsvc.model.errors import InvalidRequestError, MailError, NotFoundError
from mailsvc.model.shipped import shipped
from mailsvc.router.recipients.subscriptions import SubscriptionChoices
from mailsvc.service.mail_service import MailService
from mailsvc.web.bodies import header

_Request: TypeAlias = Request[Any, Any, Any]

_FORM_BYTES = 256 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src http: https: data:; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    # The address is the credential, so it must reach neither the logo's host nor a cache.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Robots-Tag": "noindex",
    "X-Content-Type-Options": "nosniff",
}


def handlers(mail: MailService) -> list[ControllerRouterHandler]:
    subscriptions = mail.subscriptions

    async def choose(request: _Request, token: str) -> SubscriptionChoices:
        await subscriptions.read(token)
        form = await _read_form(request)
        return await subscriptions.choose(token, form.get("shown", ()), form.get("wanted", ()))

    async def unsubscribe(request: _Request, token: str) -> SubscriptionChoices:
        # RFC 8058 §3.2: the body comes in either form encoding, and there must be no redirect.
        return await subscriptions.unsubscribe(token)

    return [
        _page(mail, "/u/{token:str}", "preferences.html", choose),
        _page(mail, "/u/{token:str}/unsubscribe", "unsubscribe.html", unsubscribe),
    ]


def _page(
    mail: MailService,
    path: str,
    template: str,
    on_post: Callable[[_Request, str], Awaitable[SubscriptionChoices]],
) -> HTTPRouteHandler:
    async def handle(request: _Request) -> ASGIResponse:
        token, posted = request.path_params["token"], request.method == "POST"
        try:
            found = await (on_post(request, token) if posted else mail.subscriptions.read(token))
        except MailError as error:
            gone = isinstance(error, NotFoundError)
            return _render(mail, request, "problem.html", None, error.status, gone=gone)
        shown = {"overview": found, "token": token, "saved": posted}
        return _render(mail, request, template, found.locale, 200, **shown)

    return HTTPRouteHandler(path, http_method=["GET", "HEAD", "POST"], status_code=200)(handle)


async def _read_form(request: _Request) -> dict[str, list[str]]:
    body = b""
    while True:
        event = await request.receive()
        if event["type"] != "http.request":
            raise InvalidRequestError("the form was cut short", status=400)
        body += event.get("body", b"")
        if len(body) > _FORM_BYTES:
            raise InvalidRequestError("the form is too large", status=413)
        if not event.get("more_body"):
            return parse_qs(body.decode(errors="replace"))


def _render(
    mail: MailService,
    request: _Request,
    template: str,
    locale: str | None,
    status: int,
    **values: Any,
) -> ASGIResponse:
    from mailsvc.web.pages import environment

    brand = mail.settings.current.brand
    language = _language(locale, header(request, b"accept-language") or "")
    page = environment.get_template(f"pages/{template}")
    body = page.render(
        language=language,
        words=_words()[language],
        brand=brand,
        colors=palette(brand.color),
        **values,
    ).encode()
    return ASGIResponse(
        body=b"" if request.method == "HEAD" else body,
        content_length=len(body),
        status_code=status,
        media_type="text/html",
        headers=_HEADERS,
    )


def _language(locale: str | None, accepted: str) -> str:
    """The recipient's own if the page has it, else the first of their browser's that it has."""
    known = {name[:2]: name for name in _words()}
    wanted = (tag.partition(";")[0].strip().lower() for tag in (locale or "", *accepted.split(",")))
    return next(filter(None, (known.get(tag.partition("-")[0]) for tag in wanted)), "en")


@cache
def _words() -> dict[str, dict[str, str]]:
    return tomllib.loads((shipped("templates") / "pages" / "words.toml").read_text("utf-8"))
