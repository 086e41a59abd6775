"""Recipients and their preferences."""

from litestar import delete, get, patch, put
from litestar.params import FromPath, JSONBody

from mailsvc.model.paging import Deleted, Page
from mailsvc.router.digests.windows import DigestRecord
from mailsvc.router.recipients.admin import (
    Preferences,
    PreferencesRequest,
    RecipientFilter,
    RecipientRecord,
    RecipientRequest,
    RecipientWebhookSecret,
    UnsubscribeRecord,
)
from mailsvc.router.recipients.overview import ChoicesRecord
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class RecipientController(ApiController):
    path = "/recipients"
    tags = ("Recipients",)
    opt = {"access": Access.SEND}

    @get(dependencies={"filters": query(RecipientFilter)})
    async def list_recipients(
        self, mail: Mail, filters: Query[RecipientFilter]
    ) -> Page[RecipientRecord]:
        """List or search recipients."""
        return await mail.recipients.list(**keywords(filters))

    @get("/{id:str}")
    async def get_recipient(self, mail: Mail, id: FromPath[str]) -> RecipientRecord:
        """Read a recipient. Their URLs are secrets, and are never shown."""
        return await mail.recipients.get(id)

    @put("/{id:str}", example={"email": "ada@example.com", "timezone": "Europe/London"})
    async def put_recipient(
        self, mail: Mail, id: FromPath[str], data: JSONBody[RecipientRequest]
    ) -> RecipientRecord:
        """Add or replace a recipient. Their preferences and unsubscribes stay as they are."""
        return await mail.recipients.put(id, **keywords(data))

    @patch("/{id:str}", example={"name": "Ada"})
    async def update_recipient(
        self, mail: Mail, id: FromPath[str], data: JSONBody[RecipientRequest]
    ) -> RecipientRecord:
        """Change only the fields given."""
        return await mail.recipients.update(id, **keywords(data))

    @delete("/{id:str}", status_code=200)
    async def delete_recipient(self, mail: Mail, id: FromPath[str]) -> Deleted:
        """Delete a recipient and their inbox. What is waiting for them is not sent."""
        return await mail.recipients.delete(id)

    @get("/{id:str}/preferences")
    async def get_preferences(self, mail: Mail, id: FromPath[str]) -> Preferences:
        """Read a recipient's preference rules."""
        return await mail.recipients.preferences(id)

    @put("/{id:str}/preferences", example={"rules": [{"topic": "comment", "digest": "daily"}]})
    async def put_preferences(
        self, mail: Mail, id: FromPath[str], data: JSONBody[PreferencesRequest]
    ) -> Preferences:
        """Replace a recipient's preference rules. Their own choices and unsubscribes stay."""
        return await mail.recipients.set_preferences(id, rules=data.rules)

    @get("/{id:str}/choices")
    async def get_choices(self, mail: Mail, id: FromPath[str]) -> ChoicesRecord:
        """Read what a recipient has chosen for themselves, and what really applies to them."""
        return await mail.choices.get(id)

    @get("/{id:str}/unsubscribes")
    async def list_unsubscribes(self, mail: Mail, id: FromPath[str]) -> Page[UnsubscribeRecord]:
        """List what a recipient has unsubscribed from."""
        return await mail.recipients.unsubscribes(id)

    @get("/{id:str}/digests")
    async def list_digests(self, mail: Mail, id: FromPath[str]) -> Page[DigestRecord]:
        """List the digests that are waiting for a recipient, soonest first."""
        return await mail.recipients.digests(id)

    @get("/{id:str}/webhook-secret")
    async def get_webhook_secret(self, mail: Mail, id: FromPath[str]) -> RecipientWebhookSecret:
        """Get the secret that verifies what is posted to a recipient's `webhook_url`."""
        return await mail.recipients.webhook_secret(id)

    field_descriptions = {
        RecipientRequest: {"addresses": "On plug-in channels, by the channel's name."},
        RecipientFilter: {"q": "Text to find in the id, address or name."},
    }
