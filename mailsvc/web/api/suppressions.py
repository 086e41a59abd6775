"""The suppression list."""

from mailsvc.delivery.suppressions import Suppression, SuppressionFilter, SuppressionRequest
from mailsvc.model.paging import Deleted, Page
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes

routes = Routes("Suppressions")


@routes.add("GET /suppressions", Access.ADMIN, query=SuppressionFilter)
async def list_suppressions(call: Call) -> Page[Suppression]:
    """List the addresses that are not mailed, newest first."""
    return await call.mail.suppressions.list(**call.query())


@routes.add("POST /suppressions", Access.ADMIN, body=SuppressionRequest)
async def add_suppression(call: Call) -> Suppression:
    """Stop mailing an address."""
    return await call.mail.suppressions.add(**await call.fields())


@routes.add("GET /suppressions/{id}", Access.ADMIN)
async def get_suppression(call: Call) -> Suppression:
    """Read a suppression, by its id or its address."""
    return await call.mail.suppressions.get(call["id"])


@routes.add("DELETE /suppressions/{id}", Access.ADMIN)
async def remove_suppression(call: Call) -> Deleted:
    """Mail an address again. Name the suppression by its id or its address."""
    return await call.mail.suppressions.remove(call["id"])
