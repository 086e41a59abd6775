"""The headers that tell a browser what each kind of answer may do."""

from urllib.parse import quote

#: For the frame and for its document, so that it holds when the document is opened on its own.
#: With no `allow-scripts` or `allow-same-origin`, mail runs nothing and has no origin.
SANDBOX = "allow-popups allow-popups-to-escape-sandbox"

_ALWAYS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
_PAGE = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def for_page() -> dict[str, str]:
    return _ALWAYS | {"Content-Security-Policy": _PAGE}


def for_asset() -> dict[str, str]:
    """Pages link to an asset by its content's hash, so it never goes stale."""
    return for_page() | {"Cache-Control": "public, max-age=31536000, immutable"}


def for_mail(*, remote_images: bool) -> dict[str, str]:
    images = "data: https: http:" if remote_images else "data:"
    return _ALWAYS | {
        "Content-Security-Policy": f"sandbox {SANDBOX}; default-src 'none'; img-src {images}; "
        "style-src 'unsafe-inline'; font-src data:; form-action 'none'; base-uri 'none'; "
        "frame-ancestors 'self'",
        "Referrer-Policy": "no-referrer",
        "X-DNS-Prefetch-Control": "off",
    }


def for_download(filename: str) -> dict[str, str]:
    return _ALWAYS | {
        # RFC 6266 §4.3: the encoded form carries any name, and can't break out of the header.
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename[:255], safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
