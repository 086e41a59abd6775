"""A recipient's in-app inbox."""

from litestar import get, post
from litestar.params import FromPath, JSONBody

from mailsvc.router.inbox import InboxFilter, InboxPage, MarkedRead, MarkReadRequest
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class InboxController(ApiController):
    path = "/recipients/{id:str}/inbox"
    tags = ("Recipients",)
    opt = {"access": Access.SEND}

    @get(dependencies={"filters": query(InboxFilter)})
    async def list_items(
        self, mail: Mail, id: FromPath[str], filters: Query[InboxFilter]
    ) -> InboxPage:
        """List a recipient's inbox, newest first, with the number unread in all of it."""
        return await mail.inbox.list(id, **keywords(filters))

    @post("/read", status_code=200, example={"all": True})
    async def mark_read(
        self, mail: Mail, id: FromPath[str], data: JSONBody[MarkReadRequest]
    ) -> MarkedRead:
        """Mark some inbox items read, or all."""
        return await mail.inbox.mark_read(id, **keywords(data))
