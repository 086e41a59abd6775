"""The IMAP folders that bounces are read from. They are declared in the TOML file."""

from litestar import get, post
from litestar.params import FromPath

from mailsvc.delivery.mailboxes.admin import BounceMailbox
from mailsvc.model.paging import Page, Paging
from mailsvc.web.api.base import ApiController, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query


class BounceMailboxController(ApiController):
    path = "/bounce-mailboxes"
    tags = ("Bounce mailboxes",)

    @get(dependencies={"paging": query(Paging)})
    async def list_bounce_mailboxes(self, mail: Mail, paging: Query[Paging]) -> Page[BounceMailbox]:
        """List the mailboxes that the TOML file declares, by name."""
        return await mail.bounce_mailboxes.list(**keywords(paging))

    @get("/{name:str}")
    async def get_bounce_mailbox(self, mail: Mail, name: FromPath[str]) -> BounceMailbox:
        """See when a mailbox was last read, and what went wrong if anything did."""
        return await mail.bounce_mailboxes.get(name)

    @post("/{name:str}/read", status_code=200)
    async def read_bounce_mailbox(self, mail: Mail, name: FromPath[str]) -> BounceMailbox:
        """Read a mailbox now. If its server fails, the answer's `last_error` says how."""
        return await mail.bounce_mailboxes.read(name)

    field_descriptions = {
        BounceMailbox: {
            "state": "`overdue` if no process has tried it for a while.",
            "last_read_at": "When a read last ran to its end.",
            "messages": "How many messages have been read.",
            "reports": "How many of those were bounces or complaints, of anyone's mail.",
            "skipped": "How many could not be read, and were given up on.",
        }
    }
