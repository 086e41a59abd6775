"""What a console handler answers with: a page, a redirect with a notice, or its form again."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar, cast
from urllib.parse import urlencode

from litestar.response import Redirect, Template

from mailsvc.model.callers import Permission
from mailsvc.model.errors import MailError, RateLimitError
from mailsvc.model.shipped import shipped
from mailsvc.service.mail_service import MailService
from mailsvc.web.access import Access
from mailsvc.web.console.headers import SANDBOX
from mailsvc.web.console.requests import ConsoleRequest
from mailsvc.web.console.tokens import cookie_name, notice_cookie, read_notice
from mailsvc.web.formatting import segment
from mailsvc.web.sub_path import SUB_PATH

P = ParamSpec("P")
R = TypeVar("R")

STATIC_FOLDER = shipped("templates") / "console" / "static"


def url(*segments: str) -> str:
    """The path of a console page: `url("emails", id)`."""
    return "/".join([f"{SUB_PATH.get()}/admin", *map(segment, segments)])


def page(request: ConsoleRequest, name: str, path: str, /, **context: Any) -> Template:
    """Renders `templates/console/NAME.html`.

    `path` is the page's own. After a POST it differs from the request's.
    """
    mail: MailService = request.app.state.mail
    user, error = request.scope.get("user"), request.posted.error
    query = dict(request.query_params.multi_items())

    def link(**changes: object) -> str:
        """This page's URL with some query parameters changed, at the start of its list."""
        changed = query | {"after": None, "before": None} | changes
        encoded = urlencode({name: value for name, value in changed.items() if value})
        return f"{path}?{encoded}" if encoded else path

    # A page that is polling for updates must not use up the notice meant for another tab.
    is_poll = "x-live" in request.headers
    notice = None if is_poll else request.cookies.get(cookie_name(mail, "notice"))
    context.update(
        path=path,
        prefix=SUB_PATH.get(),
        admin=url(),
        query=query,
        link=link,
        posted=request.posted,
        user=user,
        is_admin=user is not None and user.permission is Permission.FULL,
        is_support=user is not None and Access.SUPPORT.allows(user),
        tenant_ids=mail.tenants.ids(),
        notice=notice and read_notice(mail, notice),
        now=mail.clock.now(),
        zone=mail.settings.current.timezone,
        default_sender=mail.settings.current.sender,
        # Providers that send nothing are marked wherever they are named.
        silent_providers=mail.providers.names(delivering=False),
        asset=lambda name: f"{url('static', name)}?v={static_file_hashes()[name]}",
        sandbox=SANDBOX,
    )
    return Template(
        f"console/{name}.html",
        context=context,
        media_type="text/html",
        status_code=error.status if error else 200,
        headers={"Retry-After": str(error.retry_after)}
        if isinstance(error, RateLimitError)
        else {},
        cookies=[notice_cookie(mail, None)] if notice else [],
    )


def redirect(path: str) -> Redirect:
    return Redirect(path, status_code=303, media_type="text/html")


def done(mail: MailService, notice: str, path: str) -> Redirect:
    """Redirects to `path`, which shows `notice` once."""
    response = redirect(path)
    response.set_cookie(notice_cookie(mail, notice))
    return response


def with_referring_query(request: ConsoleRequest, path: str) -> str:
    """`path` with its search and paging parameters, if the form was posted from that page."""
    came_from, _, query = request.referring_page.partition("?")
    return f"{path}?{query}" if query and came_from == path else path


def on_error(
    form_page: Callable[..., Awaitable[Template]],
) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Awaitable[R | Template]]]:
    """If the handler raises `MailError`, shows its form again as it was typed, with the error.

    It calls `form_page(request, mail, **path_parameters)`, so the handler must take `request`.
    An exception handler could not do this: those are synchronous, and a page reads the database.
    """

    def decorate(handler: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R | Template]]:
        @wraps(handler)
        async def handle(*args: P.args, **kwargs: P.kwargs) -> R | Template:
            request = cast("ConsoleRequest", kwargs["request"])
            try:
                return await handler(*args, **kwargs)
            except MailError as error:
                request.posted.error = error
            return await form_page(request, request.app.state.mail, **request.path_params)

        return handle

    return decorate


@cache
def static_file_hashes() -> dict[str, str]:
    """Each static file's content hash, by name. Pages put it in the URL to bust caches."""
    return {
        file.name: hashlib.sha256(file.read_bytes()).hexdigest()[:10]
        for file in STATIC_FOLDER.iterdir()
    }
