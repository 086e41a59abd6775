"""How an API route is declared: its path, who may call it, and the shapes that it takes."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl

from litestar import Request
from litestar.handlers import HTTPRouteHandler
from litestar.response.base import ASGIResponse

from mailsvc.model.callers import Caller, Permission
from mailsvc.model.errors import AccessError, InvalidRequestError
from mailsvc.model.limits import ByteBudget
from mailsvc.model.parsing import decode_json, parse
from mailsvc.model.text import clean, clean_all
from mailsvc.service.mail_service import MailService
from mailsvc.web.access import Access
from mailsvc.web.bodies import header, read_body
from mailsvc.web.errors import json_reply

T = TypeVar("T")
Endpoint: TypeAlias = Callable[["Call"], Awaitable[Any]]

#: Stands in on public routes. It owns no mail and may see none.
_NOBODY = Caller("nobody", "nobody", Permission.SENDING)


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    #: With parameters as `{id}`.
    path: str
    access: Access
    #: Its docstring describes the route. It returns an `ASGIResponse`, or a value to send as JSON.
    endpoint: Endpoint
    topic: str
    body: Any = None
    query: Any = None
    #: The request headers that it reads, other than Authorization.
    headers: tuple[str, ...] = ()


class Routes(list[Route]):
    """The routes of one topic."""

    def __init__(self, topic: str) -> None:
        super().__init__()
        self._topic = topic

    def add(self, line: str, access: Access, **shapes: Any) -> Callable[[Endpoint], Endpoint]:
        """Decorates the endpoint of `line`, such as `GET /emails/{id}`."""

        def declare(endpoint: Endpoint) -> Endpoint:
            method, path = line.split()
            self.append(Route(method, path, access, endpoint, self._topic, **shapes))
            return endpoint

        return declare


@dataclass(slots=True)
class Call:
    """One request to one route."""

    mail: MailService
    caller: Caller
    request: Request[Any, Any, Any]
    _route: Route
    _budget: ByteBudget
    _held: AsyncExitStack

    def __getitem__(self, path_parameter: str) -> str:
        return clean(self.request.path_params[path_parameter])

    def header(self, name: str) -> str | None:
        return header(self.request, name.lower().encode())

    def query(self) -> dict[str, Any]:
        """The query's parameters, checked against the route's `query` shape."""
        written = self.request.scope["query_string"].decode(errors="replace")
        found: dict[str, Any] = {clean(name): clean(value) for name, value in parse_qsl(written)}
        if (limit := found.get("limit", "")).isascii() and limit.isdigit() and len(limit) < 10:
            found["limit"] = int(limit)
        parse(found, self._route.query)
        return found

    async def body(self) -> bytes | bytearray:
        return await read_body(self.request, self._budget, self._held)

    async def json(self) -> Any:
        return decode_json(await self.body())

    async def fields(self) -> dict[str, Any]:
        """The body's fields, checked against the route's `body` shape. No body has no fields."""
        body = await self.body()
        found = clean_all(decode_json(body)) if body.strip() else {}
        if not isinstance(found, dict):
            raise InvalidRequestError("body: expected a JSON object")
        if self._route.method == "PATCH" and found.get("id") in self.request.path_params.values():
            del found["id"]
        parse(found, self._route.body)
        return found

    async def parsed(self, shape: type[T]) -> T:
        return parse(await self.fields(), shape)


def handler_for(route: Route, mail: MailService, budget: ByteBudget) -> HTTPRouteHandler:
    async def handle(request: Request[Any, Any, Any]) -> ASGIResponse:
        caller = _authorize(route, mail, header(request, b"authorization"))
        async with AsyncExitStack() as held:
            answer = await route.endpoint(Call(mail, caller, request, route, budget, held))
        return answer if isinstance(answer, ASGIResponse) else json_reply(answer)

    return HTTPRouteHandler(
        route.path.replace("}", ":str}"),
        http_method=route.method,  # type: ignore[arg-type]
        status_code=200,
        opt={"route": route},
    )(handle)


def _authorize(route: Route, mail: MailService, authorization: str | None) -> Caller:
    if route.access is Access.PUBLIC:
        return _NOBODY
    scheme, _, token = (authorization or "").strip().partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise AccessError(
            "send an API key in the header `Authorization: Bearer KEY`",
            name="missing_api_key",
            status=401,
        )
    # Headers were read as Latin-1, and a key of the operator's choosing may be UTF-8.
    caller = mail.keys.authenticate(token.encode("latin-1").decode(errors="replace").strip())
    if caller.permission not in route.access.value:
        raise AccessError(
            f"a {caller.permission} key may not call {route.method} {route.path}",
            name="restricted_api_key",
            status=401,
        )
    mail.keys.charge(caller)
    return caller
