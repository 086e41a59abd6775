"""Values that a browser holds for us, signed or encrypted so that any process can check them.

They are the sign-in link of `serve --dev`, the notice shown after a form, and a secret that was
typed into a form that is shown again.
"""

import base64
import hmac
from typing import Any

import msgspec
from litestar.datastructures import Cookie

from mailsvc.model.callers import ADMIN, Caller
from mailsvc.model.clock import HOUR, MINUTE, SECOND
from mailsvc.service.mail_service import MailService

_LINK_LIFETIME = HOUR
_NOTICE_LIFETIME = MINUTE
_NOTICE_LENGTH = 300


def cookie_name(mail: MailService, purpose: str) -> str:
    # Cookies ignore ports (RFC 6265 §8.5), so two services on one host need different names.
    return f"mailsvc_{purpose}_{mail.vault.sign('console cookie', b'')[:6]}"


def sign_in_link(mail: MailService) -> str:
    """A path that signs in as the admin for the next hour. It does not reveal the admin key."""
    claim = [ADMIN.key_id, mail.keys.session_stamp(ADMIN)]
    return f"/admin/enter?token={_sign(mail, 'link', claim, _LINK_LIFETIME)}"


def caller_for_link(mail: MailService, token: str) -> Caller | None:
    claim = _verify(mail, "link", token)
    return mail.keys.caller_for_session(*claim) if claim else None


def notice_cookie(mail: MailService, notice: str | None) -> Cookie:
    """Carries a notice to the next page. With None, it deletes the cookie.

    Litestar's flash messages live in the session. They would cost two writes each, and a session
    for someone who is not signed in.
    """
    return Cookie(
        cookie_name(mail, "notice"),
        value=_sign(mail, "notice", notice[:_NOTICE_LENGTH], _NOTICE_LIFETIME) if notice else "",
        max_age=_NOTICE_LIFETIME // SECOND if notice else 0,
        path="/admin",
        httponly=True,
    )


def read_notice(mail: MailService, cookie: str) -> str | None:
    notice: str | None = _verify(mail, "notice", cookie)
    return notice


def seal_secret(mail: MailService, session: dict[str, Any], field: str, secret: str) -> str:
    """Encrypts a typed password, so that a form can keep it without showing it."""
    return _encode(mail.vault.seal(msgspec.json.encode([session["nonce"], field, secret])))


def unseal_secret(mail: MailService, session: dict[str, Any], field: str, sealed: str) -> str:
    """Empty unless it was sealed for this field in this session."""
    try:
        plain = mail.vault.unseal(_decode(sealed))
        nonce, name, secret = msgspec.json.decode(plain, type=tuple[str, str, str])
    except (ValueError, msgspec.DecodeError):
        return ""
    return secret if (nonce, name) == (session["nonce"], field) else ""


def _sign(mail: MailService, purpose: str, value: Any, lifetime: int) -> str:
    body = _encode(msgspec.json.encode([mail.clock.now() + lifetime, value]))
    return f"{body}.{mail.vault.sign(f'console {purpose}', body.encode())}"


def _verify(mail: MailService, purpose: str, token: str) -> Any:
    """The signed value, or None if it was changed or has expired."""
    body, _, signature = token.partition(".")
    expected = mail.vault.sign(f"console {purpose}", body.encode())
    if not hmac.compare_digest(signature.encode(), expected.encode()):
        return None
    expires_at, value = msgspec.json.decode(_decode(body))
    return value if mail.clock.now() < expires_at else None


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
