"""Reads a query string into a typed filter, as a Litestar dependency.

    @get(dependencies={"filters": query(EmailFilter)})
    async def list_emails(self, filters: Query[EmailFilter]) -> ...

Litestar's own query parameters would ignore an unknown name, so that a mistyped filter listed
everything. The filter's type also keeps the names and limits the same in every door.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl

from litestar.di import NamedDependency, Provide
from litestar.params import SkipValidation
from msgspec import Struct

from mailsvc.model.parsing import parse
from mailsvc.web.api.request import ApiRequest

T = TypeVar("T")

Query: TypeAlias = NamedDependency[SkipValidation[T]]


def query(shape: type[Struct]) -> Provide:
    return Provide(QueryReader(shape))


@dataclass(frozen=True)
class QueryReader:
    shape: type[Struct]

    async def __call__(self, request: ApiRequest) -> Struct:
        # A parameter with no value is left out. Of a repeated one, the last counts.
        written = request.scope["query_string"].decode(errors="replace")
        found: dict[str, Any] = dict(parse_qsl(written))
        if (limit := found.get("limit", "")).isascii() and limit.isdigit() and len(limit) < 10:
            found["limit"] = int(limit)
        return parse(found, self.shape)
