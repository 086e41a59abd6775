"""The suppression list."""

from litestar.response.base import ASGIResponse

from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit

pages = Pages()


@pages.get("/suppressions")
async def suppressions(visit: Visit) -> ASGIResponse:
    filters = visit.query.filled("q", "origin")
    found = await visit.mail.suppressions.list(**filters, **visit.paging())
    return visit.show("suppressions", suppressions=found, filters=filters)


@pages.post("/suppressions", origin="/suppressions")
async def add(visit: Visit) -> ASGIResponse:
    added = await visit.mail.suppressions.add(visit.form["email"], visit.form["reason"] or None)
    return visit.done(f"{added.email} gets no more mail.")


@pages.post("/suppressions/{id}/delete", origin="/suppressions")
async def remove(visit: Visit) -> ASGIResponse:
    await visit.mail.suppressions.remove(visit["id"])
    return visit.done("The address can be mailed again.")
