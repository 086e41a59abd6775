"""The `email` channel: renders a message, and queues it as an ordinary email."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from mailsvc.delivery.prepare import Draft
from mailsvc.mime.addresses import display, parse_address, tidy_name
from mailsvc.model.errors import MailError
from mailsvc.model.message import Address
from mailsvc.model.requests import PriorityName, SendRequest, Tag, TemplateUse
from mailsvc.providers.selector import NO_PROVIDER, Route
from mailsvc.router.channel import Context, Message, Stored, StoredChannel
from mailsvc.router.gate import gate_for
from mailsvc.router.recipients.preferences import ANY
from mailsvc.router.recipients.subscriptions import make_token
from mailsvc.router.topics import Topic

_NO_SENDER = "there is no sender; set MAILSVC_FROM, or give the topic a from"


class EmailChannel(StoredChannel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._turn = asyncio.Lock()

    def why_not_set_up(self, topic: Topic) -> str | None:
        selector = self.context.selector
        sender = topic.from_ or self.context.core.settings.current.sender
        if not selector.active_providers:
            return NO_PROVIDER
        if not sender:
            return _NO_SENDER
        try:
            selector.require(Route(parse_address(sender, "from").domain, ",".join(topic.providers)))
        except MailError as error:
            return error.message
        return None

    async def prepare(self, message: Message) -> Draft:
        to, first = message.recipient, message.items[0]
        topic, links = self._sending_topic(message.topics), self._links(message)
        variables: dict[str, Any] = {"recipient": asdict(to), **links}
        titles = {each.name: each.title for each in message.topics}
        items = [asdict(item) | {"topic_title": titles[item.topic]} for item in message.items]
        if message.total > 1:
            template = "digest"
            variables |= {"items": items, "total": message.total}
        else:
            template = topic.template or "notification"
            variables |= items[0]
        rendered = await self.context.library.render(
            template,
            variables,
            locale=to.locale,
            timezone=to.timezone,
            brand=self.context.core.settings.current.brand,
        )
        if rendered.subject is None:
            rendered = replace(rendered, subject=first.title)
        request = SendRequest(
            from_=topic.from_,
            to=[display(Address(to.email or "", tidy_name(to.name or "")))],
            reply_to=list(topic.reply_to),
            headers=_headers(links["unsubscribe_url"]),
            tags=[Tag(name="topic", value=each.name) for each in message.topics[:20]],
            template=TemplateUse(id=template, locale=to.locale),
            priority=_priority(message),
            session_id=message.session_id,
            providers=list(topic.providers) or None,
        )
        if request.priority != "high":
            # Renders finish in bursts. Take one per event loop pass, so that other work runs.
            async with self._turn:
                await asyncio.sleep(0)
        optional = not all(each.mandatory for each in message.topics)
        return await self.context.preparer.prepare(
            request, message.owner, gate=gate_for(message), rendered=rendered, optional=optional
        )

    def store(self, conn: Connection, prepared: Sequence[Draft]) -> Sequence[Stored]:
        emails = self.context.email_store.enqueue(conn, prepared)
        return [Stored(email.status, email.id, email.error) for email in emails]

    def _sending_topic(self, topics: Sequence[Topic]) -> Topic:
        """A digest of topics with different senders comes from the default one, if that works."""
        if len({(topic.from_, topic.reply_to, topic.providers) for topic in topics}) == 1:
            return topics[0]
        choices = (Topic(id=ANY, name=ANY), *topics)
        return next((topic for topic in choices if not self.why_not_set_up(topic)), topics[0])

    def _links(self, message: Message) -> dict[str, str | None]:
        core = self.context.core
        optional = [topic.name for topic in message.topics if not topic.mandatory]
        if not (optional and core.config.public_url):
            return {"preferences_url": None, "unsubscribe_url": None}
        token = make_token(core.vault, message.recipient.id, *optional, salt=message.link_salt)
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
    if message.folded:
        return "bulk"
    return "high" if message.items[0].severity == "critical" else None
