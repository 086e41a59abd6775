"""The signed links with which a recipient unsubscribes, or opens their preference page."""

import base64
import hmac
from collections.abc import Sequence
from typing import NamedTuple

from mailsvc.config.secrets import Vault
from mailsvc.model import limits
from mailsvc.model.errors import NotFoundError
from mailsvc.router.recipients.preferences import ANY

_PURPOSE = "recipient link"
#: The link must fit on one line of a header (RFC 5322 §2.1.1). Any one id and topic do.
_MAX_BYTES = 2 * limits.LABEL_CHARACTERS + 1


class Link(NamedTuple):
    recipient_id: str
    topics: Sequence[str]
    #: The recipient's `link_salt` when the link was made.
    salt: str | None
    #: Empty for none.
    tenant: str = ""


def make_token(
    vault: Vault, recipient_id: str, *topics: str, salt: str | None = None, tenant: str = ""
) -> str:
    """One click unsubscribes from `topics`, or from `*` if they are too many for a link."""
    # No name is empty or has a slash, so two slashes can mark the tenant.
    ending = f"//{tenant}" if tenant else ""
    names = ("/".join((recipient_id, *topics)) + ending).encode()
    if len(names) > _MAX_BYTES:
        names = f"{recipient_id}/{ANY}{ending}".encode()
    named = base64.urlsafe_b64encode(names).rstrip(b"=").decode()
    signed = f"{named}.{salt}" if salt else named
    return f"{signed}.{vault.sign(_PURPOSE, signed.encode())}"


def read_token(vault: Vault, token: str) -> Link:
    signed, _, signature = token.encode(errors="replace").rpartition(b".")
    if not hmac.compare_digest(signature, vault.sign(_PURPOSE, signed).encode()):
        raise invalid_link()
    named, _, salt = signed.partition(b".")
    names, _, tenant = base64.urlsafe_b64decode(named + b"==").decode().partition("//")
    recipient_id, *topics = names.split("/")
    return Link(recipient_id, topics, salt.decode() or None, tenant)


def invalid_link() -> NotFoundError:
    return NotFoundError("this link is not valid")
