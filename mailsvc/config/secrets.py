"""Generates the admin and secret keys, and encrypts and signs with the secret key."""

import base64
import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mailsvc.model import values
from mailsvc.model.errors import ConfigError, InvalidRequestError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

ADMIN_KEY_FILE = "admin.key"
SECRET_KEY_FILE = "secret.key"
_NONCE_BYTES = 12


class Vault:
    """Encrypts and signs, each purpose with a key of its own derived from the secret key."""

    def __init__(self, secret_key: str) -> None:
        self.use(secret_key)

    def use(self, secret_key: str) -> None:
        self._secret = secret_key.encode()
        self._made_cipher: AESGCM | None = None

    def seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher().encrypt(nonce, plain, None)

    def unseal(self, sealed: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        view = memoryview(sealed)
        try:
            return self._cipher().decrypt(view[:_NONCE_BYTES], view[_NONCE_BYTES:], None)
        except InvalidTag:
            raise ValueError("it was not encrypted with this secret key") from None

    def sign(self, purpose: str, data: bytes) -> str:
        """A URL-safe signature. Compare it with `hmac.compare_digest`."""
        digest = hmac.digest(self._derive(f"signature {purpose}"), data, "sha256")
        return base64.urlsafe_b64encode(digest[:24]).decode()

    def key_check(self) -> str:
        """What the database stores to recognise the secret key, without revealing it."""
        return self.sign("key check", b"")

    def _cipher(self) -> "AESGCM":
        if self._made_cipher is None:
            # Imported late, so that a service that encrypts nothing doesn't pay for it in memory.
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            self._made_cipher = AESGCM(self._derive("encryption"))
        return self._made_cipher

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, f"mailsvc {purpose}".encode(), "sha256")


def new_key() -> str:
    return f"ms_{secrets.token_hex(24)}"


def key_in_file(file: Path) -> str:
    """The key kept in `file`, which is made on first use, readable by its owner alone."""
    try:
        if not file.exists():
            _create(file)
        return values.key(file.read_text("utf-8"), str(file))
    except OSError as error:
        raise ConfigError(f"cannot keep a key in {file}: {error.strerror}") from None
    except (InvalidRequestError, UnicodeError) as error:
        raise ConfigError(f"{file} does not hold a key: {error}") from None


def _create(file: Path) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        draft.write(f"{new_key()}\n")
        draft.flush()
        os.fsync(draft.fileno())
        # A link is atomic and never overwrites, so processes that start together get one key.
        with suppress(FileExistsError):
            os.link(draft.name, file)
