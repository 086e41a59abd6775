"""Recipients, their preferences and their inboxes."""

from mailsvc.model.paging import Deleted, Page
from mailsvc.router.digests.windows import DigestRecord
from mailsvc.router.inbox import InboxFilter, InboxPage, MarkedRead, MarkReadRequest
from mailsvc.router.recipients.admin import (
    Preferences,
    PreferencesRequest,
    RecipientFilter,
    RecipientRecord,
    RecipientRequest,
    RecipientWebhookSecret,
    UnsubscribeRecord,
)
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes

routes = Routes("Recipients")


@routes.add("GET /recipients", Access.SEND, query=RecipientFilter)
async def list_recipients(call: Call) -> Page[RecipientRecord]:
    """List or search recipients."""
    return await call.mail.recipients.list(**call.query())


@routes.add("GET /recipients/{id}", Access.SEND)
async def get_recipient(call: Call) -> RecipientRecord:
    """Read a recipient. Their URLs are secrets, and are never shown."""
    return await call.mail.recipients.get(call["id"])


@routes.add("PUT /recipients/{id}", Access.SEND, body=RecipientRequest)
async def put_recipient(call: Call) -> RecipientRecord:
    """Add or replace a recipient. Their preferences and unsubscribes stay as they are."""
    return await call.mail.recipients.put(call["id"], **await call.fields())


@routes.add("PATCH /recipients/{id}", Access.SEND, body=RecipientRequest)
async def update_recipient(call: Call) -> RecipientRecord:
    """Change only the fields given."""
    return await call.mail.recipients.update(call["id"], **await call.fields())


@routes.add("DELETE /recipients/{id}", Access.SEND)
async def delete_recipient(call: Call) -> Deleted:
    """Delete a recipient and their inbox. What is waiting for them is not sent."""
    return await call.mail.recipients.delete(call["id"])


@routes.add("GET /recipients/{id}/preferences", Access.SEND)
async def get_preferences(call: Call) -> Preferences:
    """Read a recipient's preference rules."""
    return await call.mail.recipients.preferences(call["id"])


@routes.add("PUT /recipients/{id}/preferences", Access.SEND, body=PreferencesRequest)
async def put_preferences(call: Call) -> Preferences:
    """Replace a recipient's preference rules. Their own unsubscribes stay."""
    return await call.mail.recipients.set_preferences(call["id"], **await call.fields())


@routes.add("GET /recipients/{id}/unsubscribes", Access.SEND)
async def list_unsubscribes(call: Call) -> Page[UnsubscribeRecord]:
    """List what a recipient has unsubscribed from."""
    return await call.mail.recipients.unsubscribes(call["id"])


@routes.add("GET /recipients/{id}/digests", Access.SEND)
async def list_digests(call: Call) -> Page[DigestRecord]:
    """List the digests that are waiting for a recipient, soonest first."""
    return await call.mail.recipients.digests(call["id"])


@routes.add("GET /recipients/{id}/webhook-secret", Access.SEND)
async def get_webhook_secret(call: Call) -> RecipientWebhookSecret:
    """Get the secret that verifies what is posted to a recipient's `webhook_url`."""
    return await call.mail.recipients.webhook_secret(call["id"])


@routes.add("GET /recipients/{id}/inbox", Access.SEND, query=InboxFilter)
async def list_inbox(call: Call) -> InboxPage:
    """List a recipient's inbox, newest first, with the number unread in all of it."""
    return await call.mail.inbox.list(call["id"], **call.query())


@routes.add("POST /recipients/{id}/inbox/read", Access.SEND, body=MarkReadRequest)
async def mark_read(call: Call) -> MarkedRead:
    """Mark some inbox items read, or all."""
    return await call.mail.inbox.mark_read(call["id"], **await call.fields())
