"""Reads and checks the `[bounce_mailboxes.NAME]` tables."""

import difflib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mailsvc.config.settings import Config
from mailsvc.model.clock import DAY, SECOND
from mailsvc.model.errors import ConfigError, InvalidRequestError, quoted
from mailsvc.providers import oauth2
from mailsvc.providers.contract import Setting
from mailsvc.providers.smtp.settings import check_ca_file, read_host
from mailsvc.providers.values import check_name, read_value, with_secrets_fetched

_PORTS = {"tls": 993, "starttls": 143, "none": 143}
_SETTINGS = (
    Setting("host", "", required=True),
    Setting("port", "", "integer"),
    Setting("tls", "", choices=tuple(_PORTS)),
    Setting("ca_file", ""),
    Setting("username", "", required=True),
    Setting("password", "", secret=True),
    *oauth2.SETTINGS,
    Setting("folder", "", default="INBOX"),
    Setting("every", "", "duration", default="5m"),
)
_SECRETS = [setting.name for setting in _SETTINGS if setting.secret]
_TOKEN_URLS = {"imap.gmail.com": "https://oauth2.googleapis.com/token"}
_MICROSOFT_USER_SCOPE = "https://outlook.office.com/IMAP.AccessAsUser.All offline_access"


@dataclass(frozen=True, slots=True, kw_only=True)
class MailboxSpec:
    name: str
    host: str
    port: int
    tls: str
    ca_file: str | None
    username: str
    password: str | None = field(repr=False)
    grant: oauth2.Grant | None
    folder: str
    #: In milliseconds.
    every: int

    @property
    def source(self) -> str:
        """A hash that identifies the folder, since two folders may have the same UIDVALIDITY."""
        return hashlib.sha256(f"{self.host}\n{self.username}\n{self.folder}".encode()).hexdigest()


def declared_mailboxes(config: Config) -> list[MailboxSpec]:
    found = []
    for name, table in config.bounce_mailboxes.items():
        try:
            found.append(_parse(name, table, config.environ))
        except InvalidRequestError as error:
            raise ConfigError(f"bounce_mailboxes.{name}: {error.message}") from None
    return found


def _parse(name: str, table: Mapping[str, Any], environ: Mapping[str, str]) -> MailboxSpec:
    check_name(name)
    settings = _read_settings(table, environ)
    host, port = read_host(settings["host"], "host"), settings["port"]
    tls = settings["tls"] or ("starttls" if port == _PORTS["starttls"] else "tls")
    if port is not None and not 1 <= port <= 65535:
        raise InvalidRequestError("port: must be from 1 to 65535")
    if not SECOND <= (every := round(settings["every"] * SECOND)) <= DAY:
        raise InvalidRequestError("every: must be from 1s to 1d")
    for text in ("username", "password", "folder"):
        if any(character < " " for character in settings[text] or ""):
            raise InvalidRequestError(f"{text}: holds a line break or another control character")
    if settings["oauth2.tenant"] and settings["oauth2.refresh_token"]:
        settings["oauth2.scope"] = settings["oauth2.scope"] or _MICROSOFT_USER_SCOPE
    grant = oauth2.read_grant(settings, _TOKEN_URLS.get(host))
    if bool(grant) == bool(settings["password"]):
        raise InvalidRequestError("password: give either it or oauth2")
    if settings["ca_file"]:
        check_ca_file(settings["ca_file"])
    return MailboxSpec(
        name=name,
        host=host,
        port=port or _PORTS[tls],
        tls=tls,
        ca_file=settings["ca_file"],
        username=settings["username"],
        password=settings["password"],
        grant=grant,
        folder=settings["folder"],
        every=every,
    )


def _read_settings(table: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    flat = dict(table)
    if not isinstance(nested := flat.pop("oauth2", None) or {}, Mapping):
        raise InvalidRequestError("oauth2: must be a table")
    flat |= {f"oauth2.{key}": value for key, value in nested.items()}
    flat = with_secrets_fetched(flat, _SECRETS, environ)
    settings = {s.name: read_value(s, flat.pop(s.name, None)) for s in _SETTINGS}
    for key in flat:
        near = difflib.get_close_matches(str(key).lower(), settings, n=1)
        hint = f"; did you mean {near[0]}?" if near else ""
        raise InvalidRequestError(f"unknown field {quoted(key)}{hint}")
    for setting in _SETTINGS:
        if setting.required and settings[setting.name] is None:
            raise InvalidRequestError(f"{setting.name}: this field is required")
    return settings
