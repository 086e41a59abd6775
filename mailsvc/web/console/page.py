"""How a console page is declared: its path, who may open it, and the page that holds its form."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar
from urllib.parse import quote

from litestar.response.base import ASGIResponse

from mailsvc.web.access import Access

if TYPE_CHECKING:
    from mailsvc.web.console.visit import Visit

View: TypeAlias = Callable[["Visit"], Awaitable[ASGIResponse]]
V = TypeVar("V", bound=View)


@dataclass(frozen=True, slots=True)
class Page:
    method: str
    #: Under `/admin`, with parameters as `{id}`.
    path: str
    access: Access
    view: View
    #: Of a POST: the path of the page that is drawn again, as it was typed, when `view` refuses.
    origin: str | None = None

    def match(self, segments: list[str]) -> dict[str, str] | None:
        """The path's parameters, if it is this page's."""
        pattern = [part for part in self.path.split("/") if part]
        if len(pattern) != len(segments):
            return None
        parameters = {}
        for part, segment in zip(pattern, segments, strict=True):
            if part.startswith("{"):
                parameters[part[1:-1]] = segment
            elif part != segment:
                return None
        return parameters


class Pages(list[Page]):
    def get(self, path: str, access: Access = Access.ADMIN) -> Callable[[V], V]:
        return self._declaring("GET", path, access, None)

    def post(
        self, path: str, *, origin: str | None, access: Access = Access.ADMIN
    ) -> Callable[[V], V]:
        return self._declaring("POST", path, access, origin)

    def _declaring(
        self, method: str, path: str, access: Access, origin: str | None
    ) -> Callable[[V], V]:
        def declare(view: V) -> V:
            self.append(Page(method, path, access, view, origin))
            return view

        return declare


def url_of(path: str, parameters: Mapping[str, str]) -> str:
    escaped = {name: quote(value, safe="@") for name, value in parameters.items()}
    return ("/admin" + path.format_map(escaped)).rstrip("/")
