"""Turns an email's HTML into the document of a sandboxed frame."""

import base64
import re
from collections.abc import Sequence
from urllib.parse import unquote

from mailsvc.model.message import Attachment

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
#: Caps the characters added, since the HTML may refer to one large image many times.
_MAX_INLINED = 30 * 1024 * 1024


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
    remaining = _MAX_INLINED

    def inline(reference: re.Match[str]) -> str:
        nonlocal remaining
        # RFC 2392 §2: the URL holds the Content-ID percent-encoded.
        url = images.get(unquote(reference[1]), reference[0])
        remaining -= len(url)
        return url if remaining > 0 else reference[0]

    return _OPENING + _CID.sub(inline, _CONNECTING.sub("<wbr", html))
