"""Litestar's server-side sessions, kept in our database.

A session is written once, at sign-in, and deleted at sign-out. It names the API key that signed
in, and stops working when that key's token does.
"""

import secrets
from datetime import timedelta
from typing import Any, TypeAlias

from litestar.connection import ASGIConnection
from litestar.datastructures import MutableScopeHeaders
from litestar.middleware import DefineMiddleware
from litestar.middleware.session import SessionMiddleware
from litestar.middleware.session.server_side import (
    ServerSideSessionBackend,
    ServerSideSessionConfig,
)
from litestar.stores.base import Store
from litestar.types import Empty, Message, ScopeSession

from mailsvc.model.callers import Caller
from mailsvc.model.clock import HOUR, SECOND
from mailsvc.model.errors import MailError
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.tokens import cookie_name, notice_cookie
from mailsvc.web.sub_path import SUB_PATH

_Connection: TypeAlias = ASGIConnection[Any, Any, Any, Any]

LIFETIME = 12 * HOUR


def middleware(mail: MailService) -> DefineMiddleware:
    config = ServerSideSessionConfig(
        key=cookie_name(mail, "session"), path="/admin", max_age=LIFETIME // SECOND
    )
    return DefineMiddleware(SessionMiddleware, backend=_WriteOnChangeBackend(config))


def new_session(mail: MailService, caller: Caller, origin: str | None) -> dict[str, Any]:
    return {
        "key_id": caller.key_id,
        "stamp": mail.keys.session_stamp(caller),
        # The console's address as the browser sees it, whatever a proxy does to Host.
        "origin": origin,
        # Ties the secrets that `tokens.seal_secret` encrypts to this session.
        "nonce": secrets.token_urlsafe(16),
    }


def signed_in_caller(mail: MailService, session: dict[str, Any]) -> Caller | None:
    """None before signing in, and once the key's token has been revoked or replaced."""
    return mail.keys.caller_for_session(session["key_id"], session["stamp"]) if session else None


class DatabaseStore(Store):
    """Litestar's `Store` interface over `mail.console_sessions`. Every entry expires."""

    def __init__(self, mail: MailService) -> None:
        self._mail = mail

    async def get(self, key: str, renew_for: int | timedelta | None = None) -> bytes | None:
        stored = await self._mail.console_sessions.get(key)
        if stored and renew_for:
            await self.set(key, stored.data, renew_for)
        return stored.data if stored else None

    async def set(
        self, key: str, value: str | bytes, expires_in: int | timedelta | None = None
    ) -> None:
        seconds = expires_in.total_seconds() if isinstance(expires_in, timedelta) else expires_in
        expires_at = self._mail.clock.now() + (int(seconds * SECOND) if seconds else LIFETIME)
        data = value.encode() if isinstance(value, str) else value
        await self._mail.console_sessions.put(key, data, expires_at=expires_at)

    async def delete(self, key: str) -> None:
        await self._mail.console_sessions.delete(key)

    async def delete_all(self) -> None:
        await self._mail.console_sessions.delete_all()

    async def exists(self, key: str) -> bool:
        return await self.get(key) is not None

    async def expires_in(self, key: str) -> int | None:
        stored = await self._mail.console_sessions.get(key)
        return (stored.expires_at - self._mail.clock.now()) // SECOND if stored else None


class _WriteOnChangeBackend(ServerSideSessionBackend):
    """Writes only after `set_session` or `clear_session`, and always under a new id.

    Litestar's own backend writes on every request, under whatever id the browser sent. Then each
    poll would be a commit, and a request still under way could undo a sign-out.
    """

    async def load_from_connection(self, connection: _Connection) -> dict[str, Any]:
        session = connection.state.loaded_session = await super().load_from_connection(connection)
        return session

    def get_session_id(self, connection: _Connection) -> str:
        if connection.scope["session"] is Empty:
            # Signing out: this is the id that Litestar deletes.
            return super().get_session_id(connection)
        return self.generate_session_id()

    async def store_in_message(
        self, scope_session: ScopeSession, message: Message, connection: _Connection
    ) -> None:
        loaded = connection.state.loaded_session
        if scope_session is loaded:
            return
        try:
            if loaded and scope_session is not Empty:
                store = self.config.get_store_from_app(connection.app)
                await self.delete(connection.cookies[self.config.key], store)
            await super().store_in_message(scope_session, message, connection)
        except MailError as error:
            # It is too late for an error page, so the redirect carries the error as its notice.
            action = "out" if scope_session is Empty else "in"
            notice = f"Could not sign you {action}: {error.message}"
            headers = MutableScopeHeaders.from_message(message)
            headers["location"] = f"{SUB_PATH.get()}/admin"
            cookie = notice_cookie(connection.app.state.mail, notice)
            headers["set-cookie"] = cookie.to_header(header="")
