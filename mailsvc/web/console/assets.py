"""The console's style sheets, script and icon."""

import hashlib
from functools import cache

from mailsvc.model.errors import NotFoundError, quoted
from mailsvc.model.shipped import shipped

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def read(name: str) -> tuple[bytes, str]:
    """Its content and media type. The name is looked up, and never joined to a path."""
    if name not in _all():
        raise NotFoundError(f"there is no asset {quoted(name)}")
    return _all()[name]


@cache
def url(name: str) -> str:
    return f"/admin/static/{name}?v={hashlib.sha256(read(name)[0]).hexdigest()[:10]}"


@cache
def _all() -> dict[str, tuple[bytes, str]]:
    files = (shipped("templates") / "console" / "static").iterdir()
    return {f.name: (f.read_bytes(), _TYPES[f.suffix]) for f in files if f.suffix in _TYPES}
