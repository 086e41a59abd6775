"""Serving under a sub-path, such as `https://example.com/mail/`, behind a proxy.

The proxy takes the prefix off each request, and pages put it back on their links.
"""

import re
from contextvars import ContextVar
from typing import cast
from urllib.parse import urlsplit

from litestar.datastructures import Headers
from litestar.types import ASGIApp, Receive, Scope, Send

#: The prefix of the request being answered: empty, or like `/mail`.
SUB_PATH: ContextVar[str] = ContextVar("prefix", default="")

_PATH = re.compile(r"(/[\w~%-][\w.~%-]*)*", re.ASCII)
_PAGES = re.compile(r"/(admin|docs|me|u|inbox\.js)(/.*)?|/", re.DOTALL)


def prefix_of(scope: Scope, public_url: str | None) -> str:
    """The proxy's `X-Forwarded-Prefix`, or else the path of `public_url`.

    The header needs no trusted proxy: a forged one changes only the forger's own links.
    """
    prefix = Headers.from_scope(scope).get("x-forwarded-prefix", _path_of(public_url)).rstrip("/")
    return prefix if _PATH.fullmatch(prefix) else ""


def also_under_prefix(app: ASGIApp, public_url: str | None) -> ASGIApp:
    """Lets the pages' links work without the proxy too, as through an SSH tunnel."""
    if not (prefix := _path_of(public_url)):
        return app

    async def strip_prefix(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path.startswith(prefix) and _PAGES.fullmatch(rest := path.removeprefix(prefix)):
            raw_path = scope["raw_path"].removeprefix(prefix.encode())
            scope = cast("Scope", {**scope, "path": rest, "raw_path": raw_path})
        await app(scope, receive, send)

    return strip_prefix


def _path_of(public_url: str | None) -> str:
    return urlsplit(public_url or "").path.rstrip("/")
