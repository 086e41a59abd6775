"""The shapes that every list, batch and delete share."""

from collections.abc import Callable, Collection
from typing import Annotated, Generic, Literal, TypeAlias, TypeVar

from msgspec import Meta, Struct

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import Shape

T = TypeVar("T")
U = TypeVar("U")
#: What saving one entry of a batch did.
Effect: TypeAlias = Literal["added", "changed", "unchanged"]


class Paging(Shape, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    #: The id of the last item of the page before: gives older items.
    after: str | None = None
    #: The id of the first item of the page after: gives newer items.
    before: str | None = None

    def __post_init__(self) -> None:
        if self.after is not None and self.before is not None:
            raise InvalidRequestError("give after or before, not both")

    def of_names(self, names: Collection[str]) -> "Page[str]":
        """The page that this asks for, of names that are listed in ascending order."""
        if self.before is not None:
            found = sorted((name for name in names if name < self.before), reverse=True)
        else:
            found = sorted(name for name in names if name > (self.after or ""))
        return Page(has_more=len(found) > self.limit, data=sorted(found[: self.limit]))


class Page(Struct, Generic[T], frozen=True, kw_only=True):
    object: Literal["list"] = "list"
    has_more: bool = False
    data: list[T]

    def map(self, present: Callable[[T], U]) -> "Page[U]":
        return Page(has_more=self.has_more, data=[present(item) for item in self.data])


class Reference(Struct, frozen=True):
    object: str
    id: str


class Deleted(Reference, frozen=True):
    deleted: bool = True
