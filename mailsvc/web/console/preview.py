"""Turns a mail's HTML into the document of a sandboxed frame."""

import base64
import re
from collections.abc import Sequence
from urllib.parse import unquote

from litestar.response.base import ASGIResponse

from mailsvc.model.message import Attachment
from mailsvc.web.console import policies

_OPENING = (
    '<!doctype html><base target="_blank">'
    "<style>html{font-family:system-ui,sans-serif}"
    "body{margin:16px}</style>"
)
_CID = re.compile(r"""cid:([^\s"'()<>]+)""", re.IGNORECASE)
_IMAGE_TYPE = re.compile(r"image/[\w.+-]+", re.ASCII)
#: A browser may connect for these, as for `<link rel=preconnect>`, whatever the CSP says.
_CONNECTING = re.compile(r"<(?:link|i?frame)(?=[\s/>])", re.IGNORECASE)
_REMOTE = re.compile(r"""(?:src|background|srcset|url)\s{0,9}[=(][\s"']{0,9}(?:https?:)?//""", re.I)
#: One large image may be named a great many times.
_MOST_INLINED = 30 * 1024 * 1024


def has_remote_images(html: str) -> bool:
    return bool(_REMOTE.search(html))


def has_inline_images(html: str) -> bool:
    return bool(_CID.search(html))


def document(html: str, attachments: Sequence[Attachment] = ()) -> str:
    """Its `cid:` images become `data:` URLs, since the frame has no cookie to fetch them with."""
    images = {
        file.content_id: f"data:{kind[0]};base64,{base64.b64encode(file.content).decode()}"
        for file in attachments
        if file.content_id and (kind := _IMAGE_TYPE.match(file.content_type))
    }
    room = _MOST_INLINED

    def inline(reference: re.Match[str]) -> str:
        nonlocal room
        # RFC 2392 §2: the URL holds the Content-ID percent-encoded.
        url = images.get(unquote(reference[1]), reference[0])
        room -= len(url)
        return url if room > 0 else reference[0]

    return _OPENING + _CID.sub(inline, _CONNECTING.sub("<wbr", html))


def framed(html: str, *, remote_images: bool) -> ASGIResponse:
    return ASGIResponse(
        body=html.encode(errors="replace"),
        media_type="text/html",
        headers=policies.for_mail(remote_images=remote_images),
    )
