"""Finds a request's page, checks who is asking, and turns every refusal into a page."""

from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urlencode

from litestar import Request
from litestar.response.base import ASGIResponse

from mailsvc.model.errors import AccessError, MailError, NotFoundError
from mailsvc.model.text import clean
from mailsvc.service.mail_service import MailService
from mailsvc.web.access import Access
from mailsvc.web.console.forms import Form, read_form
from mailsvc.web.console.page import Page, url_of
from mailsvc.web.console.sessions import same
from mailsvc.web.console.table import PAGES
from mailsvc.web.console.throttle import Throttle
from mailsvc.web.console.visit import Visit
from mailsvc.web.errors import as_mail_error

_PUBLIC_FORM_BYTES = 16 * 1024
#: A template of the largest size, percent-encoded.
_FORM_BYTES = 16 * 1024 * 1024
_FORGED = (
    "the form is out of date or came from another site, so nothing was changed; "
    "open its page afresh and try again"
)
_SHOWN_AT = {page.path: page for page in PAGES if page.method == "GET"}


async def answer(
    mail: MailService, throttle: Throttle, request: Request[Any, Any, Any]
) -> ASGIResponse:
    visit = Visit(mail, throttle, request)
    try:
        response = await _open(_find(visit), visit)
    except Exception as raised:
        visit.problem = as_mail_error(request, raised)
        response = visit.show("error", title=HTTPStatus(visit.problem.status).phrase.capitalize())
    response.is_head_response = request.method == "HEAD"
    return response


def _find(visit: Visit) -> Page:
    # The raw path, so that an escaped slash is not taken for a separator.
    path = visit.request.scope["raw_path"].partition(b"?")[0].decode(errors="replace")
    segments = [clean(unquote(part)) for part in path.split("/") if part][1:]
    method = "GET" if visit.request.method == "HEAD" else visit.request.method
    found = [(page, named) for page in PAGES if (named := page.match(segments)) is not None]
    for page, parameters in found:
        if page.method == method:
            visit.parameters = parameters
            visit.path = url_of(page.origin or page.path, parameters)
            visit.query = Form(visit.request.scope["query_string"])
            return page
    if found:
        raise MailError(f"this address takes no {method} request", status=405)
    raise NotFoundError("the console has no such page")


async def _open(page: Page, visit: Visit) -> ASGIResponse:
    is_public = page.access is Access.PUBLIC
    if not is_public and visit.session.caller is None:
        wanted = visit.link() if page.method == "GET" or page.origin else "/admin"
        query = "" if wanted == "/admin" else f"?{urlencode({'next': wanted})}"
        return visit.redirect(f"/admin/sign-in{query}")
    if not is_public and visit.caller.permission not in page.access.value:
        raise AccessError("this needs a key with full access, and yours is read-only")
    if page.method == "GET":
        return await page.view(visit)
    visit.form = await read_form(visit.request, _PUBLIC_FORM_BYTES if is_public else _FORM_BYTES)
    if _is_forged(visit):
        visit.problem = AccessError(_FORGED)
        # Any other form, drawn again, would offer a stranger's values for saving.
        if not (is_public and page.origin):
            raise visit.problem
        return await _SHOWN_AT[page.origin].view(visit)
    try:
        return await page.view(visit)
    except MailError as error:
        if page.origin is None:
            raise
        visit.problem = error
        return await _SHOWN_AT[page.origin].view(visit)


def _is_forged(visit: Visit) -> bool:
    """Neither check looks at Host or the scheme, which a proxy may have rewritten."""
    from_elsewhere = visit.header("sec-fetch-site") in ("cross-site", "same-site")
    return from_elsewhere or not same(visit.form["csrf"], visit.csrf_token)
