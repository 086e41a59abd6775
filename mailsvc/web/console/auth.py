"""Who is signed in, which pages they may open, and the checks against forged forms (CSRF).

A page needs a full-access key, unless its handler or controller has one of the `opt`s below.
"""

from typing import Any

from litestar.config.csrf import CSRFConfig
from litestar.connection import ASGIConnection
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException
from litestar.handlers import BaseRouteHandler
from litestar.middleware import AbstractAuthenticationMiddleware, AuthenticationResult
from litestar.types import ASGIApp, Receive, Scope, Send

from mailsvc.model.callers import Permission
from mailsvc.model.errors import AccessError
from mailsvc.service.mail_service import MailService
from mailsvc.web.access import Access
from mailsvc.web.console.requests import ConsoleRequest
from mailsvc.web.console.sessions import signed_in_caller
from mailsvc.web.console.tokens import cookie_name

PUBLIC = {"access": Access.PUBLIC}
READ = {"access": Access.READ}
SUPPORT = {"access": Access.SUPPORT}


class Authentication(AbstractAuthenticationMiddleware):
    """Sets `request.user`. It turns away anyone not signed in before their form is read."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(app, exclude_http_methods=())

    async def authenticate_request(
        self, connection: ASGIConnection[Any, Any, Any, Any]
    ) -> AuthenticationResult:
        caller = signed_in_caller(connection.app.state.mail, connection.session)
        if caller is None and _access(connection.route_handler) is not Access.PUBLIC:
            raise NotAuthorizedException
        return AuthenticationResult(user=caller, auth=None)


async def authorize(
    connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
) -> None:
    access = _access(handler)
    if access is not Access.PUBLIC and not access.allows(connection.user):
        yours = "read-only" if connection.user.permission is Permission.READ_ONLY else "for support"
        raise AccessError(f"this needs a key with full access, and yours is {yours}")


def csrf_config(mail: MailService) -> CSRFConfig:
    return CSRFConfig(
        secret=mail.vault.sign("console form", b""),
        cookie_name=cookie_name(mail, "csrf"),
        cookie_path="/admin",
        cookie_httponly=True,
    )


def refuse_other_sites(app: ASGIApp) -> ASGIApp:
    """Refuses a form that the browser says came from another origin.

    The CSRF token only has to match its cookie, which a sibling subdomain could set.
    """

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        request = ConsoleRequest(scope, receive)
        if request.method == "POST":
            if _is_from_elsewhere(request):
                raise PermissionDeniedException
            # Litestar's comparison raises TypeError for a token that is not ASCII.
            tokens = (await request.form()).getall("_csrf_token", [])
            tokens += [request.headers.get("x-csrftoken", ""), request.csrf_cookie]
            if not "".join(tokens).isascii():
                raise PermissionDeniedException
        await app(scope, receive, send)

    return middleware


def _is_from_elsewhere(request: ConsoleRequest) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site in ("cross-site", "same-site")
    # Over plain HTTP a browser sends only Origin. A proxy may have rewritten Host, so the origin
    # that signed in is accepted too.
    origin = request.headers.get("origin")
    if origin is None or not request.session or origin == request.session.get("origin"):
        return False
    return origin.partition("://")[2] != request.headers.get("host")


def _access(handler: BaseRouteHandler) -> Access:
    access: Access = handler.opt.get("access", Access.ADMIN)
    return access
