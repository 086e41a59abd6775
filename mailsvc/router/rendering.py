"""Renders a message with a template, and defines the variables that the template gets."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict, replace

from mailsvc.config.tenants import with_tenant
from mailsvc.model.text import one_line
from mailsvc.router.channel import Context, Message
from mailsvc.router.recipients.recipient import EMAIL
from mailsvc.templating.source import Rendered

NO_LINKS: dict[str, str | None] = {"preferences_url": None, "unsubscribe_url": None}


async def render(
    context: Context, template: str, message: Message, links: Mapping[str, str | None]
) -> Rendered:
    to = message.recipient
    titles = {each.name: each.title for each in message.topics}
    items = [asdict(item) | {"topic_title": titles[item.topic]} for item in message.items]
    variables: dict[str, Any] = {"recipient": asdict(to), **links}
    variables |= {"items": items, "total": message.total} if message.total > 1 else items[0]
    return await context.library.render(
        template,
        with_tenant(variables, context.core.tenants.get(message.tenant or "")),
        locale=to.locale,
        timezone=to.timezone,
        brand=context.core.brand_of(message.tenant),
    )


async def apply_step_template(channel: str, context: Context, message: Message) -> Message:
    """The message with its step's subject and text as the title and body. Email renders its own."""
    if channel == EMAIL or not message.template:
        return message
    [item] = message.items
    rendered = await render(context, message.template, message, NO_LINKS)
    title = one_line(rendered.subject or "").strip() or item.title
    body = (rendered.text or await context.library.text_of(rendered)).strip() or None
    return replace(message, items=[replace(item, title=title, body=body)])
