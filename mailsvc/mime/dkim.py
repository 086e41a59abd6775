"""DKIM keys and signatures (RFC 6376): rsa-sha256, relaxed/relaxed.

A signature carries no time, so a repeat of a message is the same to the last byte.
"""

import hashlib
import re
from base64 import b64encode
from dataclasses import dataclass, field

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from mailsvc.mime.addresses import ascii_domain
from mailsvc.mime.read.parts import split_header
from mailsvc.mime.transfer_encodings import line_chunks
from mailsvc.model.errors import InvalidRequestError, check_all, quoted

#: RFC 8301 §3.2: verifiers must refuse shorter keys.
_LEAST_BITS = 1024
_SPACES = re.compile(rb"  +")
_SELECTOR = re.compile(r"(?=.{1,100}\Z)\w[\w-]{0,62}(?:\.\w[\w-]{0,62})*", re.ASCII)
#: RFC 6376 §5.4.1, and the two that one-click unsubscribing needs signed (RFC 8058 §4).
_SIGNED = frozenset(
    b"cc content-transfer-encoding content-type date feedback-id from in-reply-to list-archive "
    b"list-help list-id list-owner list-post list-subscribe list-unsubscribe list-unsubscribe-post "
    b"message-id mime-version references reply-to sender subject to".split()
)
#: RFC 6376 §8.15: listed once more than they occur, so that adding one breaks the signature.
_OVERSIGNED = (b"from", b"subject")


@dataclass(frozen=True, slots=True)
class Signer:
    domain: str
    selector: str
    _key: rsa.RSAPrivateKey = field(repr=False)

    @property
    def dns_name(self) -> str:
        """Where the TXT record goes."""
        return f"{self.selector}._domainkey.{self.domain}"

    @property
    def dns_value(self) -> str:
        """The TXT record. A zone file needs it cut into strings of at most 255 characters."""
        public = self._key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        return f"v=DKIM1; k=rsa; p={b64encode(public).decode()}"

    def sign(self, data: bytes) -> bytes:
        """The DKIM-Signature field to put before `data`, a message with CRLF line ends."""
        fields, body_start = split_header(data)
        # RFC 6376 §5.4.2: fields of one name are taken from the bottom up.
        signed = [(name, raw) for name, raw in reversed(fields) if name in _SIGNED]
        names = [*(name for name, _ in signed), *_OVERSIGNED]
        rows = (b":".join(names[start : start + 4]) for start in range(0, len(names), 4))
        header = (
            b"DKIM-Signature: v=1; a=rsa-sha256; c=relaxed/relaxed;\r\n"
            b" d=%b; s=%b;\r\n h=%b;\r\n bh=%b;\r\n b="
        ) % (
            self.domain.encode(),
            self.selector.encode(),
            b":\r\n ".join(rows),
            b64encode(_body_hash(data, body_start)),
        )
        signed.append((b"dkim-signature", header))
        text = b"\r\n".join([_relaxed_field(name, raw) for name, raw in signed])
        digits = b64encode(self._key.sign(text, padding.PKCS1v15(), hashes.SHA256()))
        lines = (digits[start : start + 72] for start in range(0, len(digits), 72))
        return header + b"\r\n ".join(lines) + b"\r\n"


def generate_key() -> str:
    """A new RSA-2048 private key, as PEM."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def load_signer(domain: str, selector: str, pem: str | bytes) -> Signer:
    """Checking the key takes tens of milliseconds, so keep the signer."""
    checks = (
        lambda: ascii_domain(domain, "domain"),
        lambda: check_selector(selector),
        lambda: _load_key(pem),
    )
    return Signer(*check_all(*checks))


def check_selector(selector: str) -> str:
    if not _SELECTOR.fullmatch(selector):
        raise InvalidRequestError(
            f"selector: {quoted(selector)} is not a DKIM selector; "
            "use letters, digits and hyphens, like mail2027"
        )
    return selector


def _load_key(pem: str | bytes) -> rsa.RSAPrivateKey:
    data = pem.encode(errors="replace") if isinstance(pem, str) else pem
    try:
        # An environment variable often holds a key's line breaks as `\n`.
        key = serialization.load_pem_private_key(data.replace(b"\\n", b"\n"), password=None)
    except TypeError:
        raise InvalidRequestError("private_key: the PEM key must have no passphrase") from None
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidRequestError("private_key: this is not a private key in PEM form") from None
    if not isinstance(key, rsa.RSAPrivateKey) or key.key_size < _LEAST_BITS:
        raise InvalidRequestError(
            f"private_key: the PEM key must be RSA, of at least {_LEAST_BITS} bits"
        )
    return key


def _relaxed_field(name: bytes, raw: bytes) -> bytes:
    """RFC 6376 §3.4.2, without the line end."""
    value = raw.partition(b":")[2].replace(b"\r\n", b"")
    return name + b":" + _single_spaced(value).strip(b" ")


def _body_hash(data: bytes, start: int) -> bytes:
    """RFC 6376 §3.4.4."""
    digest = hashlib.sha256()
    # Line ends count only once text follows them.
    held: list[bytes] = []
    empty = True
    for chunk in line_chunks(data, start):
        # Looking for one byte is many times as fast as for two, and base64 has no blanks.
        if b" " in chunk or b"\t" in chunk:
            chunk = _single_spaced(chunk).replace(b" \r\n", b"\r\n")
        if text := chunk.rstrip(b" \r\n"):
            for piece in (*held, text):
                digest.update(piece)
            held, empty = [], False
        held.append(chunk[len(text) :])
    if not empty:
        digest.update(b"\r\n")
    return digest.digest()


def _single_spaced(text: bytes) -> bytes:
    return _SPACES.sub(b" ", text.replace(b"\t", b" "))
