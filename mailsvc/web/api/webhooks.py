"""Webhooks: the endpoints that are told what happens to email."""

from litestar import delete, get, patch, post
from litestar.params import FromPath, JSONBody

from mailsvc.model.paging import Deleted, Page, Paging, Reference
from mailsvc.queue.records import Replayed
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query
from mailsvc.webhooks.admin import (
    Webhook,
    WebhookChange,
    WebhookHealth,
    WebhookRequest,
    WebhookSecret,
)


class WebhookController(ApiController):
    path = "/webhooks"
    tags = ("Webhooks",)

    @post(
        status_code=200,
        example={
            "endpoint": "https://shop.example.com/hooks/mail",
            "events": ["email.bounced", "email.complained"],
        },
    )
    async def create(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[WebhookRequest]
    ) -> WebhookSecret:
        """Subscribe an endpoint to email events. Its signing secret is shown this once."""
        return await mail.webhooks.create(caller=caller, **keywords(data))

    @get(dependencies={"paging": query(Paging)})
    async def list_webhooks(self, mail: Mail, paging: Query[Paging]) -> Page[Webhook]:
        """List webhooks, newest first."""
        return await mail.webhooks.list(**keywords(paging))

    @get("/{id:str}")
    async def get_webhook(self, mail: Mail, id: FromPath[str]) -> Webhook:
        """Read a webhook."""
        return await mail.webhooks.get(id)

    @patch("/{id:str}", example={"status": "disabled"})
    async def update(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str], data: JSONBody[WebhookChange]
    ) -> Reference:
        """Change a webhook's endpoint, events or status."""
        return await mail.webhooks.update(id, caller=caller, **keywords(data))

    @delete("/{id:str}", status_code=200)
    async def delete_webhook(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> Deleted:
        """Delete a webhook. The events that were waiting for it are dropped."""
        return await mail.webhooks.delete(id, caller=caller)

    @post("/{id:str}/signing-secret/rotate", status_code=200)
    async def rotate_secret(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str]
    ) -> WebhookSecret:
        """Replace the signing secret. The old one stops being used at once."""
        return await mail.webhooks.rotate_secret(id, caller=caller)

    @post("/{id:str}/replay", status_code=200)
    async def replay_webhook(
        self, mail: Mail, caller: CurrentCaller, id: FromPath[str]
    ) -> Replayed:
        """Try this webhook's dead letters again, and no others."""
        return await mail.webhooks.replay(id, caller=caller)

    @get("/{id:str}/health")
    async def get_health(self, mail: Mail, id: FromPath[str]) -> WebhookHealth:
        """Read a webhook's backlog and latest failures."""
        return await mail.webhooks.health(id)

    field_descriptions = {
        WebhookChange: {"webhook_id": "The path's id, which Resend's SDK repeats."}
    }
