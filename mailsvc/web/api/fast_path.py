"""A shorter way into the handler of `POST /emails`.

Litestar's guards, dependencies and response building add over a tenth to an email's CPU time.
This middleware takes the same steps itself and calls the handler directly. Without it the route
behaves the same, only more slowly. A notification costs more, and would gain under 5%.
"""

import msgspec
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from mailsvc.web.api.base import require_api_key
from mailsvc.web.api.request import ApiRequest

_ENCODER = msgspec.json.Encoder()


def fast_path(app: ASGIApp) -> ASGIApp:
    """For a handler that takes exactly `mail`, `caller`, `data` and `idempotency_key`."""

    async def call_handler(scope: Scope, receive: Receive, send: Send) -> None:
        request = ApiRequest(scope, receive, send)
        handler = request.route_handler
        await require_api_key(request, handler)
        dto = handler.resolve_data_dto()
        assert dto
        answer = await handler.fn(
            mail=request.app.state.mail,
            caller=request.user,
            data=dto(request).decode_bytes(await request.body()),
            idempotency_key=request.headers.get("idempotency-key"),
        )
        await ASGIResponse(body=_ENCODER.encode(answer))(scope, receive, send)

    return call_handler
