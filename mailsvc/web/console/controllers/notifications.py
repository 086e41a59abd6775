"""Notifications: a timeline of each for each recipient, and canceling one."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from litestar import Controller, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.model.paging import Page
from mailsvc.model.text import counted
from mailsvc.router.cancel import Canceled
from mailsvc.router.records import DeliveryRecord
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.auth import SUPPORT
from mailsvc.web.console.requests import FIRST_PAGE, ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Form


class CancelByKeyForm(Form):
    cancel_key: str = ""
    to: str = ""
    tenant: str = ""


async def _notifications_page(
    request: ConsoleRequest, mail: MailService, paging: dict[str, Any] = FIRST_PAGE, **filters: Any
) -> Template:
    found = await mail.notifications.list(caller=request.user, **filters, **paging)
    return page(
        request, "notifications", url("notifications"), notifications=found, filters=filters
    )


async def _notification_page(
    request: ConsoleRequest,
    mail: MailService,
    id: str,
    paging: dict[str, Any] = FIRST_PAGE,
    **filters: Any,
) -> Template:
    found = await mail.notifications.get(id, caller=request.user, **filters, **paging)
    timelines = _by_recipient(found.deliveries)
    if found.has_more and len(timelines) > 1:
        # The page may have cut this recipient's steps short, so leave them all to the next one.
        del timelines[found.deliveries[0 if "before" in paging else -1].recipient]
    shown = [each for each in found.deliveries if each.recipient in timelines]
    return page(
        request,
        "notification",
        url("notifications", id),
        notification=found,
        timelines=timelines,
        deliveries=Page(has_more=found.has_more, data=shown),
    )


class NotificationsController(Controller):
    path = "/notifications"

    @get(opt=SUPPORT)
    async def index(
        self,
        request: ConsoleRequest,
        mail: Mail,
        paging: Paging,
        q: FromQuery[str | None] = None,
        recipient: FromQuery[str | None] = None,
        severity: FromQuery[str | None] = None,
        status: FromQuery[str | None] = None,
        cancel_key: FromQuery[str | None] = None,
        tag: FromQuery[str | None] = None,
        tenant: FromQuery[str | None] = None,
    ) -> Template:
        filters = filled(
            q=q,
            recipient=recipient,
            severity=severity,
            status=status,
            cancel_key=cancel_key,
            tag=tag,
            tenant=tenant,
        )
        return await _notifications_page(request, mail, paging, **filters)

    @post("/cancel")
    @on_error(_notifications_page)
    async def cancel_by_key(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[CancelByKeyForm]
    ) -> Redirect:
        result = await mail.notifications.cancel_by_key(
            data.cancel_key, **filled(to=data.to, tenant=data.tenant)
        )
        if result.canceled:
            # Without the key, which may name a person.
            await mail.audit.record("notification.canceled", "", "by its key", caller=request.user)
        listed = f"{url('notifications')}?{urlencode({'cancel_key': data.cancel_key})}"
        return done(mail, _cancel_notice(result), listed)

    @get("/{id:str}", opt=SUPPORT)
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
        return await _notification_page(request, mail, id, paging | {"limit": 60}, **filters)

    @post("/{id:str}/cancel")
    @on_error(_notification_page)
    async def cancel(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        result = await mail.notifications.cancel(id, caller=request.user)
        if result.canceled:
            await mail.audit.record("notification.canceled", id.lower(), caller=request.user)
        return done(mail, _cancel_notice(result), url("notifications", id))


def _by_recipient(deliveries: Sequence[DeliveryRecord]) -> dict[str, list[DeliveryRecord]]:
    timelines: dict[str, list[DeliveryRecord]] = {}
    for each in deliveries:
        timelines.setdefault(each.recipient, []).append(each)
    return timelines


def _cancel_notice(result: Canceled) -> str:
    notice = "Canceled what had not gone yet." if result.canceled else "Nothing was left to cancel."
    if result.in_flight:
        notice += f" {counted(result.in_flight, 'message')} being sent may still arrive."
    return notice
