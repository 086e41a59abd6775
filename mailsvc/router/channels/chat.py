"""The `chat` channel: Slack, Teams, SMS and the rest, through Apprise."""

import asyncio

from mailsvc.model.text import one_line
from mailsvc.router.channel import Context, Item, Message, RemoteChannel, Reply
from mailsvc.router.channels.apprise_guard import (
    check_apprise_url,
    send_chat,
    why_chat_is_not_set_up,
)
from mailsvc.router.decision import SEVERITY_RANK
from mailsvc.router.topics import Topic

#: A digest's title and its last line, by language. A language model wrote the translations.
_DIGEST_WORDS = {
    "en": ("{} new notifications", "And {} more."),
    "de": ("{} neue Benachrichtigungen", "Und {} weitere."),
    "es": ("{} notificaciones nuevas", "Y {} más."),
    "fr": ("{} nouvelles notifications", "Et {} de plus."),
    "ja": ("{}件の新しい通知", "ほか{}件"),
    "pt": ("{} novas notificações", "E mais {}."),
    "zh": ("{} 条新通知", "还有 {} 条。"),
}


class ChatChannel(RemoteChannel):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._problem = why_chat_is_not_set_up()
        self._schemes = context.core.config.chat_allow

    def why_not_set_up(self, topic: Topic) -> str | None:
        return self._problem

    async def check_address(self, address: str, field: str) -> None:
        allow = self.context.client.allow
        await asyncio.to_thread(
            check_apprise_url, address, field, chat_allow=self._schemes, allow=allow
        )

    async def send(self, message: Message, address: str) -> Reply:
        severity = max((item.severity for item in message.items), key=SEVERITY_RANK.__getitem__)
        title, body = _digest(message) if message.total > 1 else _single(message.items[0])
        return await send_chat(
            self.context.client, address, title, body, chat_allow=self._schemes, severity=severity
        )


def _single(item: Item) -> tuple[str, str]:
    return item.title, "\n".join(filter(None, (item.body, item.url)))


def _digest(message: Message) -> tuple[str, str]:
    language = (message.recipient.locale or "").partition("-")[0]
    title, more = _DIGEST_WORDS.get(language, _DIGEST_WORDS["en"])
    lines = [f"• {one_line(item.title)} {item.url or ''}".rstrip() for item in message.items]
    if hidden := message.total - len(message.items):
        lines.append(more.format(hidden))
    return title.format(message.total), "\n".join(lines)
