"""The ASGI application: the REST API, its `/docs`, the console and the public pages."""

import asyncio
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import parse_qsl, quote, unquote, urlencode

from litestar import Litestar, Request, route
from litestar.datastructures import State
from litestar.handlers import HTTPRouteHandler
from litestar.response import Redirect
from litestar.types import ASGIApp, Receive, Scope, Send

from mailsvc.model.budgets import UploadBudget
from mailsvc.model.text import clean
from mailsvc.service.mail_service import MailService
from mailsvc.web.api.controllers import CONTROLLERS
from mailsvc.web.api.request import BODY_BUDGET_BYTES
from mailsvc.web.cors import add_cors_headers
from mailsvc.web.docs import DocsController
from mailsvc.web.errors import error_reply
from mailsvc.web.sub_path import SUB_PATH, prefix_of
from mailsvc.web.widget import widget_script


def create_app(mail: MailService) -> Litestar:
    """The application for one service. The caller starts and stops `mail`."""
    return Litestar(
        route_handlers=[
            *CONTROLLERS,
            DocsController,
            widget_script,
            _to_console,
            *page_mounts(mail),
        ],
        exception_handlers={Exception: error_reply},
        before_send=[add_cors_headers],
        state=State({"mail": mail, "body_budget": UploadBudget(BODY_BUDGET_BYTES)}),
        # `DocsController` serves the document, and builds it only when it is asked for.
        openapi_config=None,
        logging_config=None,
    )


@route("/", http_method=["GET", "HEAD"], include_in_schema=False)
async def _to_console(request: Request[Any, Any, Any]) -> Redirect:
    prefix = prefix_of(request.scope, request.app.state.mail.config.public_url)
    return Redirect(f"{prefix}/admin", status_code=302)


def page_mounts(mail: MailService) -> list[HTTPRouteHandler]:
    def console() -> Litestar:
        from mailsvc.web.console.app import create_console

        return create_console(mail)

    def public_pages() -> Litestar:
        from mailsvc.web.public.preferences import create_public_pages

        return create_public_pages(mail)

    # Not `asgi(is_mount=True)`, which matches by prefix and would also take `/users`.
    return [
        _mount(["/admin", "/admin/{page:path}"], console, mail),
        _mount(["/u/{token:str}", "/u/{token:str}/unsubscribe"], public_pages, mail),
    ]


def _mount(paths: list[str], build: Callable[[], Litestar], mail: MailService) -> HTTPRouteHandler:
    app: Litestar | None = None
    building = asyncio.Lock()

    async def forward(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal app
        async with building:
            # In a thread, so that sends are answered meanwhile.
            app = app or await asyncio.to_thread(build)
        earlier = SUB_PATH.set(prefix_of(scope, mail.config.public_url))
        try:
            await app(_page_scope(scope), receive, send)
        finally:
            SUB_PATH.reset(earlier)

    @route(paths, http_method=["GET", "HEAD", "POST"], include_in_schema=False)
    async def mount() -> ASGIApp:
        return forward

    return mount


def _page_scope(scope: Scope) -> Scope:
    """The request as a mounted application sees it."""
    raw_path = scope["raw_path"].partition(b"?")[0].decode(errors="replace")
    query = parse_qsl(scope["query_string"].decode(errors="replace"))
    changes = {
        # Still percent-encoded, so that the slash in an id like `a%2Fb` is not a separator.
        "path": "/".join(quote(unquote(part), safe="@") for part in raw_path.split("/")),
        # A search box that was left blank is the same as no parameter.
        "query_string": urlencode(
            [(clean(name), text) for name, value in query if (text := clean(value).strip())]
        ).encode(),
        # Litestar keeps its own data about a request here, and each application needs its own.
        "state": {},
    }
    if scope.get("method") == "HEAD":
        # Litestar's GET handlers don't answer HEAD. The server leaves out the body.
        changes["method"] = "GET"
    return cast("Scope", {**scope, **changes})
