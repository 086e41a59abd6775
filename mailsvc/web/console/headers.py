"""The console's security headers, and the path and `Secure` flag of its cookies."""

from urllib.parse import quote

from litestar.datastructures import Headers, MutableScopeHeaders
from litestar.types import Message, Scope

from mailsvc.web.sub_path import SUB_PATH

#: Set on the preview's frame and on its document, so it also holds if that is opened on its own.
#: With no `allow-scripts` or `allow-same-origin`, an email runs no script and has no origin.
SANDBOX = "allow-popups allow-popups-to-escape-sandbox"

_DEFAULTS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


async def add_security_headers(message: Message, scope: Scope) -> None:
    """A `before_send` hook, so that it covers errors too. A header that a handler set is kept."""
    if message["type"] != "http.response.start":
        return
    headers = MutableScopeHeaders.from_message(message)
    for name, value in _DEFAULTS.items():
        headers.setdefault(name, value)
    # Litestar's own `path` and `secure` are fixed at start, but a service may be reached many ways.
    path, secure = f"Path={SUB_PATH.get()}/admin".encode(), b"; Secure" if _uses_tls(scope) else b""
    message["headers"] = [
        (name, value.replace(b"Path=/admin", path) + secure)
        if name.lower() == b"set-cookie"
        else (name, value)
        for name, value in message["headers"]
    ]


def preview_headers(*, remote_images: bool) -> dict[str, str]:
    images = "data: https: http:" if remote_images else "data:"
    return {
        "Content-Security-Policy": f"sandbox {SANDBOX}; default-src 'none'; img-src {images}; "
        "style-src 'unsafe-inline'; font-src data:; form-action 'none'; base-uri 'none'; "
        "frame-ancestors 'self'",
        "Referrer-Policy": "no-referrer",
        "X-DNS-Prefetch-Control": "off",
    }


def download_headers(filename: str) -> dict[str, str]:
    return {
        # RFC 6266 §4.3: the encoded form carries any name, and can't break out of the header.
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename[:255], safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }


def _uses_tls(scope: Scope) -> bool:
    # These need no trusted proxy: forging one only makes the forger's own cookie stricter.
    headers = Headers.from_scope(scope)
    return (
        scope["scheme"] == "https"
        or headers.get("x-forwarded-proto", "").lower().startswith("https")
        or "proto=https" in headers.get("forwarded", "").lower().replace('"', "")
        or headers.get("origin", "").startswith("https://")
    )
