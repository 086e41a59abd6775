"""The suppression list: addresses that are not mailed."""

from typing import Annotated

from litestar import delete, get, post
from litestar.params import FromPath, JSONBody
from msgspec import Meta

from mailsvc.delivery.suppressions import Suppression, SuppressionFilter, SuppressionRequest
from mailsvc.model.errors import (
    InvalidRequestError,
)
from mailsvc.model.paging import Deleted, Page, Reference
from mailsvc.model.parsing import Shape
from mailsvc.web.access import Access
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query

_Batch = Annotated[list[str], Meta(min_length=1, max_length=100)]


class SuppressMany(Shape, frozen=True):
    emails: _Batch


class ReleaseMany(Shape, frozen=True):
    emails: _Batch | None = None
    ids: _Batch | None = None


class SuppressionController(ApiController):
    path = "/suppressions"
    tags = ("Suppressions",)

    @get(access=Access.SUPPORT, dependencies={"filters": query(SuppressionFilter)})
    async def list_suppressions(
        self, mail: Mail, filters: Query[SuppressionFilter]
    ) -> Page[Suppression]:
        """List the addresses that are not mailed, newest first."""
        return await mail.suppressions.list(**keywords(filters))

    @post(status_code=200, example={"email": "ada@example.com"})
    async def add(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[SuppressionRequest]
    ) -> Suppression:
        """Stop mailing an address. One that is already on the list takes the new reason."""
        return await mail.suppressions.add(caller=caller, **keywords(data))

    @get("/{id:str}", access=Access.SUPPORT)
    async def get_suppression(self, mail: Mail, id: FromPath[str]) -> Suppression:
        """Read a suppression, by its id or its address."""
        return await mail.suppressions.get(id)

    @delete("/{id:str}", status_code=200, access=Access.SUPPORT)
    async def remove(self, mail: Mail, caller: CurrentCaller, id: FromPath[str]) -> Deleted:
        """Mail an address again. Name the suppression by its id or its address."""
        return await mail.suppressions.remove(id, caller=caller)

    @post("/batch/add", status_code=200, example={"emails": ["bo@example.com", "cy@example.com"]})
    async def add_many(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[SuppressMany]
    ) -> Page[Reference]:
        """Stop mailing up to 100 addresses. If one is not an address, none is added."""
        added = await mail.suppressions.add_many(data.emails, caller=caller)
        return Page(data=[Reference(entry.object, entry.id) for entry in added])

    @post(
        "/batch/remove",
        status_code=200,
        access=Access.SUPPORT,
        example={"emails": ["bo@example.com"]},
    )
    async def remove_many(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[ReleaseMany]
    ) -> Page[Deleted]:
        """Mail up to 100 addresses again. Those not on the list are left out of the answer."""
        if (data.emails is None) == (data.ids is None):
            raise InvalidRequestError("emails: give either emails or ids")
        named = data.emails or data.ids or []
        return Page(data=await mail.suppressions.remove_many(named, caller=caller))

    field_descriptions = {
        SuppressionFilter: {"q": "Part of the address."},
        SuppressionRequest: {
            "scope": "`optional` stops only mail that a person can unsubscribe from. "
            "`all` replaces it, and is never replaced by it.",
            "origin": "`manual` unless given.",
        },
    }
