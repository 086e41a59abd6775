"""Reads `MAILSVC_SMTP_URL`. Any part of a mistyped URL may be its password, so none is shown."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from mailsvc.model.errors import InvalidRequestError

_OPTIONS = (
    "tls",
    "connections",
    "rate",
    "timeout",
    "ca_file",
    "ehlo",
    "pipelining",
    "auth",
    "tls_name",
    "max_recipients",
    "max_bytes",
    "dkim",
)
_INTEGERS = ("connections", "max_recipients", "max_bytes")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_ESCAPING = "in a user name or password, write / as %2F, ? as %3F, # as %23 and [ as %5B"


def fields_from_url(url: str) -> dict[str, Any]:
    """The fields of `PUT /providers/{name}` that say the same as `url`."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() not in ("smtp", "smtps"):
        raise InvalidRequestError("the URL must start with smtp:// or smtps://")
    try:
        parts = urlsplit(f"//{rest}")
        port = parts.port
    except ValueError:
        raise InvalidRequestError(f"the URL's host or port is malformed; {_ESCAPING}") from None
    if parts.path not in ("", "/") or "#" in rest or "@" in parts.query:
        raise InvalidRequestError(f"the URL has more than a host, port and options; {_ESCAPING}")
    if not parts.hostname:
        raise InvalidRequestError("the URL has no host; write it like smtp://user:pass@host:587")
    implicit = scheme.lower() == "smtps"
    try:
        fields = {
            "kind": "smtp",
            "host": parts.hostname,
            "port": port,
            "tls": "tls" if implicit else "starttls",
            "username": unquote(parts.username or "", errors="strict") or None,
            "password": unquote(parts.password or "", errors="strict") or None,
        } | _read_options(parts.query)
    except UnicodeError:
        raise InvalidRequestError(
            "the URL has an escape that is not UTF-8; write % as %25"
        ) from None
    if implicit and fields["tls"] != "tls":
        raise InvalidRequestError("tls: smtps:// always uses TLS; start the URL with smtp://")
    return {name: value for name, value in fields.items() if value is not None}


def _read_options(query: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in parse_qsl(query.replace("+", "%2B"), keep_blank_values=True):
        if name not in _OPTIONS:
            shown = f"{name}: " if value and name.isidentifier() and len(name) < 30 else ""
            raise InvalidRequestError(
                f"{shown}unknown option in the URL; use {', '.join(_OPTIONS)}"
            )
        if name in options:
            raise InvalidRequestError(f"{name}: given twice in the URL")
        options[name] = value
        if name in _INTEGERS and value.isdecimal() and len(value) <= 10:
            options[name] = int(value)
        elif name in ("pipelining", "dkim"):
            options[name] = _BOOLEANS.get(value.lower(), value)
    return options
