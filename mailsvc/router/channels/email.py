"""The `email` channel: renders a message, and queues it as an ordinary email."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.tenants import Tenant
from mailsvc.delivery.prepare import Draft
from mailsvc.mime.addresses import display, parse_address, tidy_name
from mailsvc.model import limits
from mailsvc.model.callers import Caller
from mailsvc.model.errors import MailError
from mailsvc.model.message import Address
from mailsvc.model.requests import PriorityName, SendRequest, Tag, TemplateUse
from mailsvc.providers.selector import NO_PROVIDER, Route
from mailsvc.router.channel import Context, Message, Stored, StoredChannel
from mailsvc.router.gate import gate_for
from mailsvc.router.recipients.links import make_token
from mailsvc.router.recipients.preferences import ANY
from mailsvc.router.rendering import NO_LINKS, render
from mailsvc.router.topics import Topic

_NO_SENDER = "there is no sender; set MAILSVC_FROM, or give the topic a from"
#: The most bulk renders in progress. A template renders in order, so other mail waits behind them.
_BULK_RENDERS = 32


class EmailChannel(StoredChannel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        #: One for each priority, so that a receipt never queues behind an announcement.
        self._turns: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._bulk_renders = asyncio.Semaphore(_BULK_RENDERS)

    def why_not_set_up(self, topic: Topic) -> str | None:
        selector = self.context.selector
        sender = topic.from_ or self.context.core.settings.current.sender
        if not selector.active_providers:
            return NO_PROVIDER
        if not sender:
            return _NO_SENDER
        try:
            chosen = ",".join(selector.existing(topic.providers))
            selector.require(Route(parse_address(sender, "from").domain, chosen))
        except MailError as error:
            return error.message
        return None

    async def prepare(self, message: Message) -> Draft:
        to, first = message.recipient, message.items[0]
        tenant = self.context.core.tenants.get(message.tenant or "")
        selector = self.context.selector
        topic, links = self._sending_topic(message.topics, tenant), self._links(message)
        template = message.template or topic.template or "notification"
        template = "digest" if message.total > 1 else template
        priority = "bulk" if message.folded or message.total > 1 else _priority(message)
        async with self._bulk_renders if priority == "bulk" else nullcontext():
            rendered = await render(self.context, template, message, links)
        if rendered.subject is None:
            rendered = replace(rendered, subject=first.title)
        request = SendRequest(
            from_=topic.from_,
            to=[display(Address(to.email or "", tidy_name(to.name or "")))],
            reply_to=list(topic.reply_to),
            headers=_headers(links["unsubscribe_url"]),
            tags=_tags(message),
            template=TemplateUse(id=template, locale=to.locale),
            priority=priority,
            session_id=message.session_id,
            providers=list(selector.existing(topic.providers)) or None,
            tenant=message.tenant,
        )
        if request.priority != "high":
            # Renders finish in bursts. Take one per event loop pass, so that other work runs.
            async with self._turns[priority]:
                await asyncio.sleep(0)
        optional = not all(each.mandatory for each in message.topics)
        return await self.context.preparer.prepare(
            request,
            Caller(message.owner, "router"),
            gate=gate_for(message),
            rendered=rendered,
            optional=optional,
        )

    def store(self, conn: Connection, prepared: Sequence[Draft]) -> Sequence[Stored]:
        emails = self.context.email_store.enqueue(conn, prepared)
        return [Stored(email.status, email.id, email.error) for email in emails]

    def _sending_topic(self, own: Sequence[Topic], tenant: Tenant | None) -> Topic:
        """A digest of topics with different senders comes from the default one, if that works."""
        topics = [topic.for_tenant(tenant) for topic in own]
        if len({(topic.from_, topic.reply_to, topic.providers) for topic in topics}) == 1:
            return topics[0]
        choices = (Topic(id=ANY, name=ANY).for_tenant(tenant), *topics)
        return next((topic for topic in choices if not self.why_not_set_up(topic)), topics[0])

    def _links(self, message: Message) -> dict[str, str | None]:
        core = self.context.core
        optional = [topic.name for topic in message.topics if not topic.mandatory]
        if not (optional and core.config.public_url):
            return NO_LINKS
        token = make_token(
            core.vault,
            message.recipient.id,
            *optional,
            salt=message.link_salt,
            tenant=message.tenant or "",
        )
        page = f"{core.config.public_url}/u/{token}"
        return {"preferences_url": page, "unsubscribe_url": f"{page}/unsubscribe"}


def _headers(unsubscribe_url: str | None) -> dict[str, str]:
    # RFC 3834 §5: keeps out-of-office replies from answering.
    headers = {"Auto-Submitted": "auto-generated"}
    if unsubscribe_url:
        # RFC 8058 §3.1.
        headers["List-Unsubscribe"] = f"<{unsubscribe_url}>"
        headers["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    return headers


def _priority(message: Message) -> PriorityName | None:
    return "high" if message.items[0].severity == "critical" else message.priority


def _tags(message: Message) -> list[Tag]:
    topics = (Tag(name="topic", value=each.name) for each in message.topics[:20])
    return [*message.tags, *topics][: limits.TAGS]
