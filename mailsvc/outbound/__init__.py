"""Guarded, signed HTTP to addresses that users supply.

Call `check_url` when a URL is saved. To deliver, `await client.post(url, body,
signed_headers(...))` on the service's one `GuardedClient`, and act on the `Reply`'s `Outcome`.
"""

from mailsvc.outbound.client import GuardedClient
from mailsvc.outbound.guard import Network, check_url
from mailsvc.outbound.reply import Outcome, Reply
from mailsvc.outbound.signing import new_secret, signed_headers

__all__ = [
    "GuardedClient",
    "Network",
    "Outcome",
    "Reply",
    "check_url",
    "new_secret",
    "signed_headers",
]
