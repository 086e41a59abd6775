"""`/inbox.js`, which defines `<mailsvc-inbox>`. Its parts are joined when it is first asked for."""

import asyncio
import gzip
import hashlib
import json
from functools import cache
from typing import Any

from litestar import Request, Response, get

from mailsvc.model.shipped import shipped

_SCRIPTS = ("connection.js", "view.js", "element.js")
_HEADERS = {
    # The address has no version in it, so an upgrade must not wait long for caches.
    "Cache-Control": "public, max-age=300",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}


@get("/inbox.js", media_type="text/javascript")
async def widget_script(request: Request[Any, Any, Any]) -> Response[bytes]:
    script, compressed, tag = await asyncio.to_thread(_script)
    headers = _HEADERS | {"ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(compressed, headers=headers | {"Content-Encoding": "gzip"})
    return Response(script, headers=headers)


@cache
def _script() -> tuple[bytes, bytes, str]:
    """The script, the same compressed, and its ETag."""
    folder = shipped("templates") / "inbox"
    styles = json.dumps((folder / "inbox.css").read_text("utf-8"))
    parts = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    # In a function, so that it leaves no name in the page but the element's.
    script = f'(() => {{\n"use strict";\n\nconst STYLES = {styles};\n\n{parts}}})();\n'.encode()
    return script, gzip.compress(script), f'W/"{hashlib.sha256(script).hexdigest()[:16]}"'
