"""The suppression list."""

from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, FromQuery, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.delivery.suppressions import Scope
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.auth import SUPPORT
from mailsvc.web.console.requests import FIRST_PAGE, ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url, with_referring_query
from mailsvc.web.forms import Form


class SuppressionForm(Form):
    email: str = ""
    reason: str = ""
    scope: Scope = "all"


async def _suppressions_page(
    request: ConsoleRequest, mail: MailService, paging: dict[str, Any] = FIRST_PAGE, **filters: Any
) -> Template:
    found = await mail.suppressions.list(**filters, **paging)
    return page(request, "suppressions", url("suppressions"), suppressions=found, filters=filters)


class SuppressionsController(Controller):
    path = "/suppressions"

    @get(opt=SUPPORT)
    async def index(
        self,
        request: ConsoleRequest,
        mail: Mail,
        paging: Paging,
        q: FromQuery[str | None] = None,
        origin: FromQuery[str | None] = None,
    ) -> Template:
        return await _suppressions_page(request, mail, paging, **filled(q=q, origin=origin))

    @post()
    @on_error(_suppressions_page)
    async def add(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[SuppressionForm]
    ) -> Redirect:
        added = await mail.suppressions.add(
            data.email, data.reason or None, scope=data.scope, caller=request.user
        )
        if added.scope == "optional":
            notice = "gets no more mail that can be unsubscribed from."
        elif data.scope == "optional":
            notice = "already gets no mail at all. To allow some, remove it first."
        else:
            notice = "gets no more mail."
        return done(mail, f"{added.email} {notice}", url("suppressions"))

    @post("/{id:str}/delete", opt=SUPPORT)
    @on_error(lambda request, mail, **_: _suppressions_page(request, mail))
    async def remove(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        await mail.suppressions.remove(id, caller=request.user)
        return done(
            mail,
            "The address can be mailed again.",
            with_referring_query(request, url("suppressions")),
        )
