"""A named channel: one Apprise URL for everyone, with each recipient's address put into it."""

import asyncio

from mailsvc.model.errors import InvalidRequestError
from mailsvc.outbound.threads import in_own_thread
from mailsvc.router.channel import Context, Message, Outcome, Reply
from mailsvc.router.channels.chat import ChatChannel
from mailsvc.router.channels.url_pattern import UrlPattern


class NamedChannel(ChatChannel):
    #: The most that one process sends at once. They all go to one account at one service.
    slots = 32

    def __init__(self, context: Context, title: str | None, url: str | None) -> None:
        """`url` is None if the channel has been deleted."""
        super().__init__(context)
        self.title = title
        self._pattern = UrlPattern(url or "", self._schemes, context.client.allow)

    async def check_address(self, address: str, field: str) -> None:
        await asyncio.to_thread(self._filled, address, field)

    async def send(self, message: Message, address: str) -> Reply:
        # The URL may have changed to another service since the address was saved.
        try:
            url = await in_own_thread(lambda: self._filled(address, "address"))
        except InvalidRequestError as error:
            return Reply(Outcome.REFUSED, error.message)
        return await super().send(message, url)

    def _filled(self, address: str, field: str) -> str:
        try:
            self._pattern.check()
        except InvalidRequestError as error:  # such as when MAILSVC_CHAT_ALLOW has changed
            raise InvalidRequestError(f"{field}: check the channel's {error.message}") from None
        return self._pattern.filled(address, field)
