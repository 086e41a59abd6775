"""Recipients and their preferences."""

from typing import Any, cast

from litestar import delete, get, patch, post, put
from litestar.params import FromPath, JSONBody

from mailsvc.model import limits
from mailsvc.model.paging import Deleted, Page
from mailsvc.operations.activity import Export
from mailsvc.router.digests.windows import DigestRecord
from mailsvc.router.recipients.admin import (
    Preferences,
    PreferencesRequest,
    RecipientFilter,
    RecipientRecord,
    RecipientRequest,
    RecipientWebhookSecret,
)
from mailsvc.router.recipients.batches import RecipientBatchResult, RecipientEntry
from mailsvc.router.recipients.overview import ChoicesRecord
from mailsvc.router.recipients.unsubscribes import UnsubscribeRecord
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, BatchValidation, CurrentCaller, Mail, is_permissive
from mailsvc.web.api.bodies import BatchDTO, keywords
from mailsvc.web.api.query import Query, query


class RecipientController(ApiController):
    path = "/recipients"
    tags = ("Recipients",)
    opt = {"access": Access.SEND}

    @get(access=Access.READ_RECIPIENTS, dependencies={"filters": query(RecipientFilter)})
    async def list_recipients(
        self, mail: Mail, filters: Query[RecipientFilter]
    ) -> Page[RecipientRecord]:
        """List or search recipients."""
        return await mail.recipients.list(**keywords(filters))

    # Not the fixed path `/batch`, which would hide every route of a recipient with that id.
    @post(
        "/{id:str}",
        only_id="batch",
        status_code=200,
        dto=BatchDTO,
        example=[{"id": "ada", "email": "ada@example.com", "unsubscribes": [{"topic": "news"}]}],
        most_bytes=limits.REQUEST_BYTES,
    )
    async def save_batch(
        self,
        mail: Mail,
        data: JSONBody[list[RecipientEntry]],
        validation: BatchValidation = "strict",
    ) -> RecipientBatchResult:
        """Add or change up to 1,000 recipients: all or none, or with `permissive` the good ones."""
        entries = cast("list[dict[str, Any]]", data)
        return await mail.recipient_batches.save(entries, permissive=is_permissive(validation))

    @get("/{id:str}", access=Access.READ_RECIPIENTS)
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

    @get("/{id:str}/export", access=Access.SUPPORT)
    async def export(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> Export:
        """Get all that is held on one person. A support key gets no bodies."""
        return await mail.activity.export(id, caller=caller)

    @delete("/{id:str}", status_code=200)
    async def delete_recipient(self, mail: Mail, id: FromPath[str]) -> Deleted:
        """Delete a recipient and their inbox. What is waiting for them is not sent."""
        return await mail.recipients.delete(id)

    @get("/{id:str}/preferences", access=Access.READ_RECIPIENTS)
    async def get_preferences(self, mail: Mail, id: FromPath[str]) -> Preferences:
        """Read a recipient's preference rules."""
        return await mail.recipients.preferences(id)

    @put("/{id:str}/preferences", example={"rules": [{"topic": "comment", "digest": "daily"}]})
    async def put_preferences(
        self, mail: Mail, id: FromPath[str], data: JSONBody[PreferencesRequest]
    ) -> Preferences:
        """Replace a recipient's preference rules. Their own choices and unsubscribes stay."""
        return await mail.recipients.set_preferences(id, rules=data.rules)

    @get("/{id:str}/choices", access=Access.READ_RECIPIENTS)
    async def get_choices(self, mail: Mail, id: FromPath[str]) -> ChoicesRecord:
        """Read what a recipient has chosen for themselves, and what really applies to them."""
        return await mail.choices.get(id)

    @get("/{id:str}/unsubscribes", access=Access.READ_RECIPIENTS)
    async def list_unsubscribes(self, mail: Mail, id: FromPath[str]) -> Page[UnsubscribeRecord]:
        """List what a recipient has unsubscribed from."""
        return await mail.recipients.unsubscribes(id)

    @get("/{id:str}/digests", access=Access.READ_RECIPIENTS)
    async def list_digests(self, mail: Mail, id: FromPath[str]) -> Page[DigestRecord]:
        """List the digests that are waiting for a recipient, soonest first."""
        return await mail.recipients.digests(id)

    @get("/{id:str}/webhook-secret")
    async def get_webhook_secret(self, mail: Mail, id: FromPath[str]) -> RecipientWebhookSecret:
        """Get the secret that verifies what is posted to a recipient's `webhook_url`."""
        return await mail.recipients.webhook_secret(id)

    field_descriptions = {
        RecipientRequest: {"addresses": "On plug-in channels, by the channel's name."},
        RecipientEntry: {
            "rules": "They replace the recipient's rules.",
            "unsubscribes": "They are added to the recipient's own. None is ever taken away.",
        },
        RecipientFilter: {"q": "Text to find in the id, address or name."},
    }
