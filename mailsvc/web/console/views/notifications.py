"""Notifications, with the reason for each decision."""

from litestar.response.base import ASGIResponse

from mailsvc.model.paging import Page
from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit

pages = Pages()


@pages.get("/notifications")
async def notifications(visit: Visit) -> ASGIResponse:
    filters = visit.query.filled("q", "recipient", "severity")
    found = await visit.mail.notifications.list(caller=visit.caller, **filters, **visit.paging())
    return visit.show("notifications", notifications=found, filters=filters)


@pages.get("/notifications/{id}")
async def notification(visit: Visit) -> ASGIResponse:
    filters = visit.query.filled("recipient", "decision") | visit.paging()
    record = await visit.mail.notifications.get(visit["id"], caller=visit.caller, **filters)
    deliveries = Page(has_more=record.has_more, data=record.deliveries)
    return visit.show("notification", notification=record, deliveries=deliveries)
