"""Lets the sites in `cors_origins` call `/me` and load `/inbox.js` from a browser, and no more.

Litestar's own CORS is for a whole application and is fixed at the start, so this is a hook on every
answer instead. That way it also reaches errors, which a page must be able to read.
"""

from litestar.datastructures import Headers, MutableScopeHeaders
from litestar.types import Message, Scope

_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST, PATCH",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Last-Event-ID",
    "Access-Control-Max-Age": "600",
}


async def add_cors_headers(message: Message, scope: Scope) -> None:
    path = scope["path"]
    if message["type"] != "http.response.start" or not (
        path.startswith("/me/") or path in ("/me", "/inbox.js")
    ):
        return
    headers = MutableScopeHeaders.from_message(message)
    headers.extend_header_value("Vary", "Origin")
    origin = Headers.from_scope(scope).get("origin")
    allowed = scope["litestar_app"].state.mail.settings.current.cors_origins
    if origin and (origin in allowed or "*" in allowed):
        headers["Access-Control-Allow-Origin"] = origin if origin in allowed else "*"
        if scope.get("method") == "OPTIONS":
            headers.update(_PREFLIGHT)
        else:
            headers["Access-Control-Expose-Headers"] = "Retry-After"
