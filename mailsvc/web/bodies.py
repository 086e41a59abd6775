"""Reads request bodies within the size limit, and large ones only a few at a time."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from litestar import Request

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.limits import ByteBudget

#: Of large requests being handled at once. Each takes about four times its size in memory.
BYTES_IN_HAND = 80 * 1024 * 1024
#: A large body holds a share of the budget, so a stalled upload must not hold it for long.
_UPLOAD_SECONDS = 120


async def read_body(
    request: Request[Any, Any, Any], budget: ByteBudget, held: AsyncExitStack
) -> bytes | bytearray:
    """A large body's share of `budget` is pushed on `held`, to be kept until it is answered."""
    declared = int(header(request, b"content-length") or 0)
    if declared > limits.REQUEST_BYTES:
        raise _too_large()
    body = bytearray()
    if declared < limits.LARGE_BYTES:
        while len(body) < limits.LARGE_BYTES:
            chunk, more = await _next_chunk(request)
            if not more:
                return body + chunk if body else chunk
            body += chunk
    await held.enter_async_context(budget.holding(declared or limits.REQUEST_BYTES))
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            more = True
            while more:
                chunk, more = await _next_chunk(request)
                body += chunk
                if len(body) > limits.REQUEST_BYTES:
                    raise _too_large()
    except TimeoutError:
        raise InvalidRequestError(
            f"body: not received in {_UPLOAD_SECONDS} s", status=408
        ) from None
    return body


def header(request: Request[Any, Any, Any], name: bytes) -> str | None:
    """By its lower-case name. It skips building the mapping of all headers."""
    for found, value in request.scope["headers"]:
        if found == name:
            return value.decode("latin-1")
    return None


async def _next_chunk(request: Request[Any, Any, Any]) -> tuple[bytes, bool]:
    event = await request.receive()
    if event["type"] != "http.request":
        raise InvalidRequestError("body: the connection closed before it was whole", status=400)
    return event.get("body", b""), event.get("more_body", False)


def _too_large() -> InvalidRequestError:
    megabytes = limits.REQUEST_BYTES >> 20
    return InvalidRequestError(f"body: a request may be at most {megabytes} MB", status=413)
