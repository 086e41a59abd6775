"""Signs webhooks by the Standard Webhooks scheme."""

import base64
import hmac
import secrets

from mailsvc.model.clock import SECOND

_PREFIX = "whsec_"


def new_secret() -> str:
    """A signing secret, `whsec_…`, to store encrypted and show to the endpoint's owner."""
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def signed_headers(secret: str, message_id: str, now_ms: int, body: bytes) -> dict[str, str]:
    """The `webhook-*` headers for `body`, and the same as `svix-*`, which some readers want.

    Call it for each attempt, since readers refuse an old timestamp, and always with the same
    `message_id`, by which they recognise a repeat. `secret` comes from `new_secret`.
    """
    key = base64.b64decode(secret.removeprefix(_PREFIX))
    timestamp = str(now_ms // SECOND)
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    values = {
        "id": message_id,
        "timestamp": timestamp,
        "signature": "v1," + base64.b64encode(digest).decode(),
    }
    return {f"{kind}-{name}": values[name] for kind in ("webhook", "svix") for name in values}
