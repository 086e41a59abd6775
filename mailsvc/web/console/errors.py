"""The console's exception handlers: every error is a page, or a redirect to the sign-in form."""

import logging
from http import HTTPStatus
from urllib.parse import urlencode

from litestar.exceptions import HTTPException
from litestar.response import Redirect, Template

from mailsvc.model.errors import MailError
from mailsvc.model.logs import log
from mailsvc.web.console.requests import ConsoleRequest
from mailsvc.web.console.responses import page, redirect, url
from mailsvc.web.sub_path import SUB_PATH

#: For the errors that Litestar raises, by status. Its 403 is a failed CSRF check.
_MESSAGES = {
    400: "the address or the form has a value that this page can't read",
    403: "the form is out of date or came from another site, so nothing was changed; "
    "reload its page and try again",
    404: "the console has no such page",
    405: "this address does not take that kind of request",
}


def error_page(request: ConsoleRequest, raised: Exception) -> Template:
    error = request.posted.error = _as_mail_error(request, raised)
    return page(request, "error", url(), title=HTTPStatus(error.status).phrase.capitalize())


def to_sign_in(request: ConsoleRequest, _: Exception) -> Redirect:
    """After signing in, the visitor gets the page that they asked for, or that held their form."""
    if request.method == "GET":
        wanted = f"{request.scope['path']}?{request.scope['query_string'].decode()}".rstrip("?")
    else:
        wanted = request.referring_page.removeprefix(SUB_PATH.get())
    query = f"?{urlencode({'next': wanted})}" if wanted.startswith(("/admin/", "/admin?")) else ""
    return redirect(url("sign-in") + query)


def _as_mail_error(request: ConsoleRequest, raised: Exception) -> MailError:
    if isinstance(raised, MailError):
        return raised
    if isinstance(raised, HTTPException) and raised.status_code < 500:
        message = _MESSAGES.get(raised.status_code, raised.detail)
        return MailError(message, status=raised.status_code)
    log(logging.ERROR, "request raised", method=request.method, trace=True)
    return MailError("an internal error occurred; see the service's log")
