"""The endpoints that are told what happens to mail."""

from mailsvc.model.paging import Deleted, Page, Paging, Reference
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes
from mailsvc.webhooks.admin import (
    Webhook,
    WebhookChange,
    WebhookHealth,
    WebhookRequest,
    WebhookSecret,
)

routes = Routes("Webhooks")


@routes.add("POST /webhooks", Access.ADMIN, body=WebhookRequest)
async def create_webhook(call: Call) -> WebhookSecret:
    """Subscribe an endpoint to email events. Its signing secret is shown this once."""
    return await call.mail.webhooks.create(caller=call.caller, **await call.fields())


@routes.add("GET /webhooks", Access.ADMIN, query=Paging)
async def list_webhooks(call: Call) -> Page[Webhook]:
    """List webhooks, newest first."""
    return await call.mail.webhooks.list(**call.query())


@routes.add("GET /webhooks/{id}", Access.ADMIN)
async def get_webhook(call: Call) -> Webhook:
    """Read a webhook."""
    return await call.mail.webhooks.get(call["id"])


@routes.add("PATCH /webhooks/{id}", Access.ADMIN, body=WebhookChange)
async def update_webhook(call: Call) -> Reference:
    """Change a webhook's endpoint, events or status."""
    return await call.mail.webhooks.update(call["id"], caller=call.caller, **await call.fields())


@routes.add("DELETE /webhooks/{id}", Access.ADMIN)
async def delete_webhook(call: Call) -> Deleted:
    """Delete a webhook. The events that were waiting for it are dropped."""
    return await call.mail.webhooks.delete(call["id"], caller=call.caller)


@routes.add("POST /webhooks/{id}/signing-secret/rotate", Access.ADMIN)
async def rotate_webhook_secret(call: Call) -> WebhookSecret:
    """Replace the signing secret. The old one stops being used at once."""
    return await call.mail.webhooks.rotate_secret(call["id"], caller=call.caller)


@routes.add("GET /webhooks/{id}/health", Access.ADMIN)
async def get_webhook_health(call: Call) -> WebhookHealth:
    """Read a webhook's backlog and latest failures."""
    return await call.mail.webhooks.health(call["id"])
