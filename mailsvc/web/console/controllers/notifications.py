"""Notifications, with the reason for each routing decision."""

from litestar import Controller, get
from litestar.params import FromPath, FromQuery
from litestar.response import Template

from mailsvc.model.paging import Page
from mailsvc.web.console.requests import ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import page, url


class NotificationsController(Controller):
    path = "/notifications"

    @get()
    async def index(
        self,
        request: ConsoleRequest,
        mail: Mail,
        paging: Paging,
        q: FromQuery[str | None] = None,
        recipient: FromQuery[str | None] = None,
        severity: FromQuery[str | None] = None,
    ) -> Template:
        filters = filled(q=q, recipient=recipient, severity=severity)
        found = await mail.notifications.list(caller=request.user, **filters, **paging)
        return page(
            request, "notifications", url("notifications"), notifications=found, filters=filters
        )

    @get("/{id:str}")
    async def show(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        paging: Paging,
        recipient: FromQuery[str | None] = None,
        decision: FromQuery[str | None] = None,
    ) -> Template:
        filters = filled(recipient=recipient, decision=decision)
        found = await mail.notifications.get(id, caller=request.user, **filters, **paging)
        return page(
            request,
            "notification",
            url("notifications", id),
            notification=found,
            deliveries=Page(has_more=found.has_more, data=found.deliveries),
        )
