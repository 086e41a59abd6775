"""A recipient's in-app inbox: for the application by id, and for the browser under `/me`."""

from typing import Annotated, Any

from litestar import get, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, HeaderParameter, JSONBody
from litestar.types import ASGIApp

from mailsvc.router.inbox.admin import InboxFilter, InboxPage, MarkedRead, MarkReadRequest
from mailsvc.router.recipients.tokens import RecipientToken, TokenHolder, TokenRequest
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.event_stream import event_stream
from mailsvc.web.api.me import Holder, MeController
from mailsvc.web.api.query import Query, query

_ALL = {"all": True}
_EVENTS = ResponseSpec(
    str, generate_examples=False, description="The events.", media_type="text/event-stream"
)
_LAST_EVENT_ID = HeaderParameter(
    name="Last-Event-ID",
    description="The `id` of an earlier stream's last event: also gives the items added since.",
)


class InboxController(ApiController):
    path = "/recipients/{id:str}"
    tags = ("Recipients",)
    opt = {"access": Access.SEND}

    @get("/inbox", dependencies={"filters": query(InboxFilter)})
    async def list_items(
        self, mail: Mail, id: FromPath[str], filters: Query[InboxFilter]
    ) -> InboxPage:
        """List a recipient's inbox, newest first, with the number unread in all of it."""
        return await mail.inbox.list(id, **keywords(filters))

    @post("/inbox/read", status_code=200, example=_ALL)
    async def mark_read(
        self, mail: Mail, id: FromPath[str], data: JSONBody[MarkReadRequest]
    ) -> MarkedRead:
        """Mark some inbox items read, or all."""
        return await mail.inbox.mark_read(id, **keywords(data))

    @post("/inbox/unread", status_code=200, example=_ALL)
    async def mark_unread(
        self, mail: Mail, id: FromPath[str], data: JSONBody[MarkReadRequest]
    ) -> MarkedRead:
        """Mark some inbox items unread, or all. An archived item that `ids` names comes back."""
        return await mail.inbox.mark_unread(id, **keywords(data))

    @post("/inbox/archive", status_code=200, example=_ALL)
    async def archive(
        self, mail: Mail, id: FromPath[str], data: JSONBody[MarkReadRequest]
    ) -> MarkedRead:
        """Archive some inbox items, or all. They leave the list and the unread count."""
        return await mail.inbox.archive(id, **keywords(data))

    @post("/tokens", status_code=200, example={"expires_in": "1h"})
    async def create_token(
        self, mail: Mail, id: FromPath[str], data: JSONBody[TokenRequest]
    ) -> RecipientToken:
        """Make a token for a recipient's browser. It opens their routes under `/me`."""
        return await mail.recipient_tokens.create(id, **keywords(data))

    field_descriptions = {
        InboxFilter: {"status": "Without it, all that are not archived."},
        MarkReadRequest: {"all": "Every item that is not archived."},
        TokenRequest: {
            "expires_in": "At most `24h`.",
            "tenant": "It then sees and marks only that tenant's items.",
        },
        RecipientToken: {"preferences_url": "Their preference page. Null without `public_url`."},
    }


class MyInboxController(MeController):
    path = "/me/inbox"

    @get(dependencies={"filters": query(InboxFilter)})
    async def list_items(
        self, mail: Mail, holder: Holder, filters: Query[InboxFilter]
    ) -> InboxPage:
        """List my inbox, newest first, with the number unread in all of it."""
        return await mail.inbox.list(holder.recipient_id, **_within(holder, filters))

    @post("/read", status_code=200, example=_ALL)
    async def mark_read(
        self, mail: Mail, holder: Holder, data: JSONBody[MarkReadRequest]
    ) -> MarkedRead:
        """Mark some of my items read, or all."""
        return await mail.inbox.mark_read(holder.recipient_id, **_within(holder, data))

    @post("/unread", status_code=200, example=_ALL)
    async def mark_unread(
        self, mail: Mail, holder: Holder, data: JSONBody[MarkReadRequest]
    ) -> MarkedRead:
        """Mark some of my items unread, or all. An archived item that `ids` names comes back."""
        return await mail.inbox.mark_unread(holder.recipient_id, **_within(holder, data))

    @post("/archive", status_code=200, example=_ALL)
    async def archive(
        self, mail: Mail, holder: Holder, data: JSONBody[MarkReadRequest]
    ) -> MarkedRead:
        """Archive some of my items, or all. They leave the list and the unread count."""
        return await mail.inbox.archive(holder.recipient_id, **_within(holder, data))

    @get("/stream", responses={200: _EVENTS})
    async def stream(
        self,
        mail: Mail,
        holder: Holder,
        last_event_id: Annotated[str | None, _LAST_EVENT_ID] = None,
    ) -> ASGIApp:
        """Follow my inbox, as server-sent events.

        `unread` comes at once and whenever the count changes, and `item` for each new item. The
        stream ends with its token.
        """
        return event_stream(mail.inbox.stream(holder, last_event_id=last_event_id))


def _within(holder: TokenHolder, asked: InboxFilter | MarkReadRequest) -> dict[str, Any]:
    return keywords(asked) | {"tenant": holder.tenant_for(asked.tenant)}
