"""Signs in with SMTP AUTH (RFC 4954), and finds the mechanism that works.

Some servers offer PLAIN and honour only LOGIN, and refuse the former as they would a wrong
password. Each wrong password counts towards locking the account, so trying them all is no answer.
"""

import aiosmtplib

from mailsvc.providers.smtp.connection import NoAuthError
from mailsvc.providers.smtp.faults import blames_password
from mailsvc.providers.smtp.settings import MECHANISMS, Server

#: The server did not understand the mechanism, so it judged no password.
_NOT_UNDERSTOOD = (500, 501, 502, 504)


class HungUpError(aiosmtplib.SMTPAuthenticationError):
    """The server refused one mechanism and hung up, so the next needs a new connection."""


class Authenticator:
    """Remembers, for all of one provider's connections, which mechanism to try first."""

    def __init__(self, server: Server) -> None:
        self._username = server.username or ""
        self._password = server.password or ""
        self._mechanisms = list(MECHANISMS) if server.auth == "auto" else [server.auth]
        self._has_worked = False
        self._has_tried_twice = False

    async def sign_in(self, client: aiosmtplib.SMTP, token: str | None) -> aiosmtplib.SMTPResponse:
        offered = client.server_auth_methods
        if not offered:
            raise NoAuthError("The server does not offer AUTH")
        wanted = ["xoauth2"] if token else self._mechanisms
        usable = [mechanism for mechanism in wanted if mechanism in offered]
        if not usable:
            raise NoAuthError(
                f"The server offers AUTH {' '.join(offered).upper()}, "
                f"not {' or '.join(wanted).upper()}"
            )
        if token:
            return await client.auth_xoauth2(self._username, token)
        refusal = None
        for mechanism in usable:
            if refusal and not self._may_try_another(refusal):
                break
            try:
                return await self._try(client, mechanism)
            except aiosmtplib.SMTPAuthenticationError as error:
                refusal = error
            except (aiosmtplib.SMTPServerDisconnected, ConnectionError):
                if refusal is None:
                    raise
                raise HungUpError(refusal.code, refusal.message) from None
        assert refusal
        raise refusal

    async def _try(self, client: aiosmtplib.SMTP, mechanism: str) -> aiosmtplib.SMTPResponse:
        """Moves a mechanism that works to the front, and one that may be broken to the back."""
        methods = {
            "plain": client.auth_plain,
            "login": client.auth_login,
            "cram-md5": client.auth_crammd5,
        }
        try:
            reply = await methods[mechanism](self._username, self._password)
        except aiosmtplib.SMTPAuthenticationError as refusal:
            if refusal.code in _NOT_UNDERSTOOD or self._may_be_the_mechanism(refusal):
                self._mechanisms.sort(key=lambda other: other == mechanism)
            raise
        self._mechanisms.sort(key=lambda other: other != mechanism)
        self._has_worked = True
        return reply

    def _may_try_another(self, refusal: aiosmtplib.SMTPAuthenticationError) -> bool:
        """Allows one extra sign-in in all, however many connections are made."""
        if refusal.code in _NOT_UNDERSTOOD:
            return True
        if self._has_tried_twice:
            return False
        self._has_tried_twice = self._may_be_the_mechanism(refusal)
        return self._has_tried_twice

    def _may_be_the_mechanism(self, refusal: aiosmtplib.SMTPAuthenticationError) -> bool:
        return not self._has_worked and blames_password(refusal.code, refusal.message)
