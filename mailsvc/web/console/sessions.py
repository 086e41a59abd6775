"""What a browser holds between requests, signed so that any process can check it."""

import base64
import hmac
import secrets
from dataclasses import dataclass
from typing import Any

import msgspec

from mailsvc.model.callers import ADMIN, Caller
from mailsvc.model.clock import HOUR, MINUTE
from mailsvc.service.mail_service import MailService

#: How long each kind of signed value is believed.
LIFETIMES = {"session": 12 * HOUR, "visitor": 12 * HOUR, "link": HOUR, "notice": MINUTE}


@dataclass(frozen=True, slots=True)
class Session:
    #: None before signing in.
    caller: Caller | None
    #: Random, and new at each sign-in. The CSRF token is made from it.
    nonce: str


class Sessions:
    def __init__(self, mail: MailService) -> None:
        self._mail = mail
        self._vault = mail.vault

    def cookie_name(self, purpose: str) -> str:
        # Cookies ignore ports (RFC 6265 §8.5), so two services on one host need different names.
        return f"mailsvc_{purpose}_{self._vault.sign('console cookie', b'')[:6]}"

    def begin(self, caller: Caller) -> str:
        return self.pack("session", [*self._claim(caller), secrets.token_urlsafe(16)])

    def resume(self, cookie: str) -> Session | None:
        """None once the cookie has expired, or its key has been revoked."""
        held = self.unpack("session", cookie)
        caller = self._mail.keys.caller_for_session(*held[:2]) if held else None
        return Session(caller, held[2]) if caller else None

    def link_token(self) -> str:
        """Signs in as the admin for a short while, and tells nothing about the key."""
        return self.pack("link", self._claim(ADMIN))

    def follow_link(self, token: str) -> Caller | None:
        held = self.unpack("link", token)
        return self._mail.keys.caller_for_session(*held) if held else None

    def csrf_token(self, session: Session) -> str:
        return self._vault.sign("console form", session.nonce.encode())

    def seal(self, session: Session, field: str, secret: str) -> str:
        """Lets a redrawn form keep a typed secret that the page must not hold in the clear."""
        return _encode(self._vault.seal(msgspec.json.encode([session.nonce, field, secret])))

    def unseal(self, session: Session, field: str, sealed: str) -> str:
        """Empty unless it was sealed for this field in this session."""
        try:
            plain = self._vault.unseal(_decode(sealed))
            nonce, name, secret = msgspec.json.decode(plain, type=tuple[str, str, str])
        except (ValueError, msgspec.DecodeError):
            return ""
        return secret if (nonce, name) == (session.nonce, field) else ""

    def pack(self, purpose: str, value: Any) -> str:
        expires = self._mail.clock.now() + LIFETIMES[purpose]
        body = _encode(msgspec.json.encode([expires, value]))
        return f"{body}.{self._vault.sign(f'console {purpose}', body.encode())}"

    def unpack(self, purpose: str, packed: str) -> Any:
        body, _, signature = packed.partition(".")
        if not same(signature, self._vault.sign(f"console {purpose}", body.encode())):
            return None
        expires, value = msgspec.json.decode(_decode(body))
        return value if self._mail.clock.now() < expires else None

    def _claim(self, caller: Caller) -> list[str | None]:
        return [caller.key_id, self._mail.keys.session_stamp(caller)]


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
