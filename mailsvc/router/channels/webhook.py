"""The `webhook` channel: posts JSON to a recipient's URL, signed as a Standard Webhook."""

import base64
from typing import Any

import msgspec

from mailsvc.config.secrets import Vault
from mailsvc.outbound import check_url, signed_headers
from mailsvc.router.channel import Message, RemoteChannel, Reply


def signing_secret(vault: Vault, url: str) -> str:
    """One for each URL: recipients may share an endpoint, and no endpoint can sign for another."""
    key = base64.urlsafe_b64decode(vault.sign("webhook channel", url.encode()))
    return "whsec_" + base64.b64encode(key).decode()


class WebhookChannel(RemoteChannel):
    async def check_address(self, address: str, field: str) -> None:
        check_url(address, field, self.context.client.allow)

    async def send(self, message: Message, address: str) -> Reply:
        core, last = self.context.core, message.items[-1]
        recipient = msgspec.structs.asdict(message.recipient)
        # `data` is private to the application, and the endpoint may belong to a third party.
        del recipient["data"]
        data: dict[str, Any] = {"recipient": recipient}
        if message.tenant:
            data["tenant"] = message.tenant
        if message.total > 1:
            kind, data = "digest", data | {"items": message.items, "total": message.total}
        else:
            kind, data = "notification", data | msgspec.structs.asdict(last)
        body = msgspec.json.encode({"type": kind, "timestamp": last.created_at, "data": data})
        secret = signing_secret(core.vault, address)
        headers = signed_headers(secret, message.id, core.clock.now(), body)
        return await self.context.client.post(address, body, headers)
