"""Gets OAuth2 access tokens (RFC 6749) by client credentials or refresh token, and caches them."""

import asyncio
import ipaddress
import json
import logging
import re
import ssl
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus, urlsplit

from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.logs import log
from mailsvc.model.tls import client_context
from mailsvc.providers.contract import Setting, Setup
from mailsvc.providers.redaction import redact

SETTINGS = (
    Setting(
        "oauth2.tenant",
        "Microsoft tenant",
        directs_secrets=True,
        help="The directory's id or domain. It stands in for the token URL.",
    ),
    Setting("oauth2.token_url", "Token URL", directs_secrets=True),
    Setting("oauth2.client_id", "Client id"),
    Setting("oauth2.client_secret", "Client secret", secret=True),
    Setting("oauth2.scope", "Scope"),
    Setting(
        "oauth2.refresh_token",
        "Refresh token",
        secret=True,
        help="Without one, the client signs in as itself (client credentials).",
    ),
)

_MICROSOFT_URL = "https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token"
_MICROSOFT_APP_SCOPE = "https://outlook.office365.com/.default"
_MICROSOFT_USER_SCOPE = "https://outlook.office.com/SMTP.Send offline_access"
_TENANT = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")
_ACCESS_TOKEN = re.compile(r"[\x21-\x7e]+")
_RENEW_EARLY = 5 * MINUTE
_ASK_AGAIN = 30 * SECOND
_LONGEST_ANSWER = 256 * 1024
_CLOSING_SECONDS = 5


class TokenError(Exception):
    """No access token could be had. The message holds no secret."""


@dataclass(frozen=True, slots=True)
class Grant:
    token_url: str
    client_id: str
    scope: str | None
    client_secret: str | None = field(repr=False)
    refresh_token: str | None = field(repr=False)


def read_grant(settings: Mapping[str, Any], default_url: str | None = None) -> Grant | None:
    """None when no `oauth2` setting is given."""
    given = {s.name.removeprefix("oauth2."): settings.get(s.name) for s in SETTINGS}
    if not any(given.values()):
        return None
    tenant, url, scope = given["tenant"], given["token_url"], given["scope"]
    if tenant and url:
        raise InvalidRequestError("oauth2.tenant: give either it or oauth2.token_url, not both")
    if tenant:
        if not _TENANT.fullmatch(tenant):
            raise InvalidRequestError("oauth2.tenant: must be a directory's id or domain")
        url = _MICROSOFT_URL.format(tenant=tenant)
        scope = scope or (_MICROSOFT_USER_SCOPE if given["refresh_token"] else _MICROSOFT_APP_SCOPE)
    if not (url := url or default_url):
        raise InvalidRequestError("oauth2.token_url: this field, or oauth2.tenant, is required")
    if not is_safe_url(url):
        raise InvalidRequestError(
            "oauth2.token_url: must be an https:// URL with no password in it "
            "(http:// is allowed on loopback only)"
        )
    if not given["client_id"]:
        raise InvalidRequestError("oauth2.client_id: this field is required")
    if not given["client_secret"] and not given["refresh_token"]:
        raise InvalidRequestError(
            "oauth2.client_secret: this field, or oauth2.refresh_token, is required"
        )
    return Grant(url, given["client_id"], scope, given["client_secret"], given["refresh_token"])


class Tokens:
    """One account's access token. Callers that need a new one at once share one request."""

    def __init__(self, grant: Grant, setup: Setup, *, timeout: float, ca_file: str | None) -> None:
        self._grant = grant
        self._setup = setup
        self._timeout = timeout
        self._ca_file = ca_file
        self._refresh_token = self._saved_refresh_token = grant.refresh_token
        self._token: str | None = None
        self._renew_at = self._expires_at = 0
        self._renewal: asyncio.Task[str] | None = None
        self._issued: deque[str] = deque(maxlen=8)

    async def get(self, *, refused: str | None = None) -> str:
        """A live token, renewed if it is near its end or is the one that a server `refused`."""
        if refused is not None and refused == self._token:
            self._token = None
        if self._token and self._setup.clock.monotonic() < self._renew_at:
            token = self._token
            if self._renewal is None or self._renewal.done():
                await self._save_refresh_token()
            return token
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        # Shielded: a rotated refresh token must be stored even if this caller gives up.
        return await asyncio.shield(self._renewal)

    async def close(self) -> None:
        renewal = self._renewal
        if renewal and not renewal.done() and renewal is not asyncio.current_task():
            await asyncio.wait([renewal], timeout=_CLOSING_SECONDS)
            renewal.cancel()

    async def _renew(self) -> str:
        stored = self._setup.settings.get("oauth2.refresh_token")
        if stored and stored != self._saved_refresh_token and stored not in self._issued:
            # Another process has rotated it.
            self._refresh_token = self._saved_refresh_token = stored
        clock = self._setup.clock
        asked_at = clock.monotonic()
        try:
            answer = await self._ask()
        except TokenError as error:
            if not self._token or clock.monotonic() >= self._expires_at:
                raise
            log(logging.WARNING, "old access token kept", provider=self._setup.name, error=error)
            self._renew_at = min(clock.monotonic() + _ASK_AGAIN, self._expires_at)
            return self._token
        token: str = answer["access_token"]
        life = _lifetime(answer.get("expires_in"))
        self._token = token
        self._issued.append(token)
        self._expires_at = asked_at + life
        self._renew_at = self._expires_at - min(_RENEW_EARLY, life // 2)
        rotated = answer.get("refresh_token")
        if self._refresh_token and rotated and isinstance(rotated, str):
            self._issued.append(self._refresh_token)
            self._refresh_token = rotated
        await self._save_refresh_token()
        return token

    async def _save_refresh_token(self) -> None:
        token = self._refresh_token
        if not token or token == self._saved_refresh_token:
            return
        try:
            await self._setup.save_secret("oauth2.refresh_token", token)
        except Exception as error:
            # Mail can still go, and the next connection tries again.
            log(
                logging.ERROR,
                "could not store the new refresh token",
                provider=self._setup.name,
                error=type(error).__name__,
            )
        else:
            self._saved_refresh_token = token

    async def _ask(self) -> dict[str, Any]:
        status, body = await self._post()
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict):
            raise self._error(f"answered {status}, but not with a JSON object")
        token = answer.get("access_token")
        if status == 200 and isinstance(token, str) and _ACCESS_TOKEN.fullmatch(token):
            return answer
        words = (answer.get("error"), answer.get("error_description"))  # RFC 6749 §5.2
        cause = ": ".join(word for word in words if isinstance(word, str))
        raise self._error(f"answered {status} {cause or 'with no usable access_token'}")

    async def _post(self) -> tuple[int, bytes]:
        import httpx

        grant = self._grant
        form = {
            "grant_type": "refresh_token" if self._refresh_token else "client_credentials",
            "refresh_token": self._refresh_token,
            "client_id": grant.client_id,
            "client_secret": grant.client_secret,
            "scope": grant.scope,
        }
        # Plain HTTP is for loopback alone, where a proxy would carry the secrets off the machine.
        secure = urlsplit(grant.token_url).scheme == "https"
        try:
            trust = await asyncio.to_thread(self._trust) if secure else False
            async with (
                asyncio.timeout(self._timeout),
                httpx.AsyncClient(verify=trust, trust_env=secure, timeout=None) as client,
                client.stream(
                    "POST",
                    grant.token_url,
                    data={name: value for name, value in form.items() if value},
                    headers={"Accept": "application/json", "Accept-Encoding": "identity"},
                ) as response,
            ):
                body = b""
                async for piece in response.aiter_raw():
                    body += piece
                    if len(body) > _LONGEST_ANSWER:
                        raise self._error("sent an answer that is too long")
                return response.status_code, body
        except TimeoutError:
            raise self._error(f"did not answer within {self._timeout:g}s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise self._error(f"cannot be reached: {str(error) or type(error).__name__}") from None

    def _trust(self) -> ssl.SSLContext:
        context = client_context()
        if self._ca_file:
            context.load_verify_locations(self._ca_file)
        return context

    def _error(self, what: str) -> TokenError:
        secrets = [s for s in (self._grant.client_secret, self._refresh_token, *self._issued) if s]
        forms = {*secrets, *map(quote_plus, secrets)}
        return TokenError(redact(f"The token endpoint {what}", forms))


def _lifetime(expires_in: Any) -> int:
    try:
        return max(0, min(int(float(expires_in) * SECOND), DAY))
    except (TypeError, ValueError, OverflowError):
        return HOUR


def is_safe_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc:
            return False
        if not url.isprintable() or " " in url:
            return False
        if parts.scheme == "http":
            return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return False
    return parts.scheme == "https"
