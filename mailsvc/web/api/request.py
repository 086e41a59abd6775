"""The API's request class, which limits the size of a body and the memory that bodies take."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from litestar import Request
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from mailsvc.model import limits
from mailsvc.model.callers import Caller
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.text import clean

#: The total size of the large bodies that are handled at once; further ones wait for their turn.
#: Each takes about four times its size in memory.
BODY_BUDGET_BYTES = 80 * 1024 * 1024
#: A large body holds a share of the budget while it uploads, so a stalled upload is cut off.
_UPLOAD_SECONDS = 120


class ApiRequest(Request[Caller, None, Any]):
    __slots__ = ()

    @property
    def path_params(self) -> dict[str, Any]:
        """Without NUL characters, which PostgreSQL refuses."""
        return {name: clean(value) for name, value in super().path_params.items()}

    async def body(self) -> bytes:
        """Reads the body. It is not cached, so that its memory is freed once it is decoded."""
        declared = self.content_length or 0
        self.check_size(declared)
        body = bytearray()
        while declared < limits.LARGE_BYTES and len(body) < limits.LARGE_BYTES:
            chunk, more = await self._next_chunk()
            self.check_size(len(body) + len(chunk))
            if not more:
                return (bytes(body) + chunk if body else chunk) or _EmptyBody()
            body += chunk
        share = self.app.state.body_budget.holding(declared or limits.REQUEST_BYTES)
        held = self.scope["state"]["budget_share"] = AsyncExitStack()
        await held.enter_async_context(share)
        await self._read_rest_into(body)
        return bytes(body) or _EmptyBody()

    def check_size(self, size: int) -> None:
        if size > limits.REQUEST_BYTES:
            megabytes = limits.REQUEST_BYTES >> 20
            raise InvalidRequestError(f"body: a request may be at most {megabytes} MB", status=413)

    async def _read_rest_into(self, body: bytearray) -> None:
        more = True
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                while more:
                    chunk, more = await self._next_chunk()
                    body += chunk
                    self.check_size(len(body))
        except TimeoutError:
            raise InvalidRequestError(
                f"body: not received in {_UPLOAD_SECONDS} s", status=408
            ) from None

    async def _next_chunk(self) -> tuple[bytes, bool]:
        event = await self.receive()
        if event["type"] != "http.request":
            raise InvalidRequestError("body: the connection closed before it was whole", status=400)
        return event.get("body", b""), event.get("more_body", False)


def release_body_budget(app: ASGIApp) -> ASGIApp:
    """Gives back a large body's share of the budget when its request is answered or abandoned."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["state"]

        # Released before sending, so that a client that reads slowly holds up nobody.
        async def release_and_send(message: Message) -> None:
            if held := state.pop("budget_share", None):
                await held.aclose()
            await send(message)

        try:
            await app(scope, receive, release_and_send)
        finally:
            if held := state.pop("budget_share", None):
                await held.aclose()

    return middleware


class _EmptyBody(bytes):
    """Counts as true, because Litestar skips the DTO for a false body and gives its own error."""

    def __bool__(self) -> bool:
        return True
