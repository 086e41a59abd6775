"""The API's request class, which limits the size of a body and the memory that bodies take."""

from typing import Any

from litestar import Request
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from mailsvc.model import limits
from mailsvc.model.callers import Caller
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.json_size import most_values_in
from mailsvc.model.sharing import off_loop
from mailsvc.model.text import clean
from mailsvc.web.api.bodies import Decoded

#: The total size of the large bodies that are handled at once, but for one; further ones wait.
#: Each takes about four times its size in memory.
BODY_BUDGET_BYTES = 50 * 1024 * 1024
#: A shorter body cannot hold enough JSON values to be slow.
_SHORT_BYTES = 2 * limits.MANY_VALUES


class ApiRequest(Request[Caller, None, Any]):
    __slots__ = ()

    @property
    def path_params(self) -> dict[str, Any]:
        """Without NUL characters, which PostgreSQL refuses."""
        return {name: clean(value) for name, value in super().path_params.items()}

    async def body(self) -> bytes:
        """Reads the body. It is not cached, so that its memory is freed once it is decoded.

        A heavy one is decoded here, off the event loop, since Litestar calls a DTO on the loop.
        """
        self.check_size(self.content_length or 0)
        chunks, size, more = [], 0, True
        while more:
            chunk, more = await self._next_chunk()
            chunks.append(chunk)
            self.check_size(size := size + len(chunk))
            if size >= limits.LARGE_BYTES:
                await self.app.state.body_budget.charge(self._upload(), size)
        handler = self.route_handler
        is_heavy = size >= limits.LARGE_BYTES or (
            size > _SHORT_BYTES and sum(map(most_values_in, chunks)) > limits.MANY_VALUES
        )
        if not (is_heavy and handler.parsed_data_field):
            return b"".join(chunks) or _EmptyBody()
        dto = handler.resolve_data_dto()
        assert dto
        return await off_loop(lambda: Decoded(dto(self).decode_bytes(_drained(chunks))))

    def check_size(self, size: int) -> None:
        most = self.route_handler.opt.get("most_bytes", limits.SMALL_REQUEST_BYTES)
        if size > most:
            raise InvalidRequestError(f"body: a request may be at most {most >> 20} MB", status=413)

    def _upload(self) -> object:
        """What the budget knows this request by."""
        return self.scope["state"].setdefault("upload", object())

    async def _next_chunk(self) -> tuple[bytes, bool]:
        event = await self.receive()
        if event["type"] != "http.request":
            raise InvalidRequestError("body: the connection closed before it was whole", status=400)
        return event.get("body", b""), event.get("more_body", False)


def release_body_budget(app: ASGIApp) -> ASGIApp:
    """Gives back a large body's share of the budget when its request is answered or abandoned."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        state, budget = scope["state"], scope["litestar_app"].state.body_budget

        def release() -> None:
            if upload := state.pop("upload", None):
                budget.release(upload)

        # Released before sending, so that a client that reads slowly holds up nobody.
        async def release_and_send(message: Message) -> None:
            release()
            await send(message)

        try:
            await app(scope, receive, release_and_send)
        finally:
            release()

    return middleware


def _drained(chunks: list[bytes]) -> bytes:
    body = b"".join(chunks)
    chunks.clear()
    return body


class _EmptyBody(bytes):
    """Counts as true, because Litestar skips the DTO for a false body and gives its own error."""

    def __bool__(self) -> bool:
        return True
