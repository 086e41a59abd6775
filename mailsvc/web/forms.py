"""How the console and the public pages read a posted HTML form."""

import asyncio
from typing import Any, ClassVar, TypeAlias, TypeVar

from litestar import Request
from litestar.datastructures import FormMultiDict, State
from litestar.exceptions import HTTPException
from litestar.types import Empty
from litestar.utils.scope.state import ScopeState
from msgspec import Struct

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.sharing import off_loop
from mailsvc.model.text import clean, decode_percents

UserT = TypeVar("UserT")
#: Checkboxes that share a name. Litestar gives a list only when several are ticked: use `ticked`.
Checkboxes: TypeAlias = str | list[str]

_MAX_FIELDS = 10_000
_UPLOAD_SECONDS = 60


class Form(Struct):
    """The base of a handler's `data`. Spaces round each value are stripped."""

    #: The fields whose spaces are kept.
    verbatim: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if isinstance(value := getattr(self, name), str) and name not in self.verbatim:
                setattr(self, name, value.strip())


class FormRequest(Request[UserT, Any, State]):
    """Parses forms itself, because Litestar's parser caches the last 1,024 bodies.

    That cache would keep API keys and passwords in memory, and let anyone fill it. An application
    that uses this class must await `form()` in its `before_request` hook.
    """

    async def form(self) -> FormMultiDict:
        # Litestar takes a handler's `data` from here if it is set. It has no documented way to.
        state = ScopeState.from_scope(self.scope)
        if state.form is Empty:
            body = await self._read_body()
            is_large = len(body) >= limits.LARGE_BYTES
            state.form = await off_loop(_parse, body) if is_large else _parse(body)
        return await super().form()

    async def _read_body(self) -> bytes:
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                return await self.body()
        except TimeoutError:
            raise InvalidRequestError("the form took too long to arrive", status=408) from None
        except HTTPException as error:
            if error.status_code != 413:
                raise InvalidRequestError("only part of the form arrived", status=400) from None
            limit = (self.route_handler.resolve_request_max_body_size() or 0) >> 10
            raise InvalidRequestError(f"this form may be at most {limit} kB", status=413) from None


def ticked(checkboxes: Checkboxes) -> list[str]:
    return checkboxes if isinstance(checkboxes, list) else [checkboxes] if checkboxes else []


def _parse(body: bytes) -> dict[str, Any]:
    """Not `parse_qs`, which takes 50 times a long value's size in memory."""
    if body.count(b"&") >= _MAX_FIELDS:
        raise InvalidRequestError(f"a form may have at most {_MAX_FIELDS} fields")
    fields: dict[str, list[str]] = {}
    for pair in filter(None, body.replace(b"+", b" ").decode(errors="replace").split("&")):
        name, _, value = (decode_percents(p).decode(errors="replace") for p in pair.partition("="))
        fields.setdefault(name, []).append(value)
    parsed: dict[str, Any] = {}
    for name, values in fields.items():
        # A ticked box replaces the empty hidden field before it. Browsers send line breaks as CRLF.
        filled = [clean(value).replace("\r\n", "\n") for value in values if value]
        parsed[name] = filled if len(filled) > 1 else "".join(filled)
    return parsed
