"""Event webhooks: their endpoints, signing secrets and failures."""

from typing import Any

from litestar import Controller, get, post
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.model.errors import InvalidRequestError, Mistakes
from mailsvc.model.text import counted
from mailsvc.outbound import check_url
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.requests import FIRST_PAGE, ConsoleRequest, Mail, Paging
from mailsvc.web.console.responses import done, on_error, page, url
from mailsvc.web.forms import Checkboxes, Form, ticked
from mailsvc.webhooks.admin import EVENT_TYPES, WebhookSecret


class WebhookForm(Form):
    endpoint: str = ""
    events: Checkboxes = ""

    def fields(self, mail: MailService, saved: str | None = None) -> dict[str, Any]:
        mistakes = Mistakes()
        with mistakes:
            if self.endpoint != saved:
                check_url(self.endpoint, "endpoint", mail.config.webhook_allow)
        with mistakes:
            if not self.events:
                raise InvalidRequestError("events: tick at least one")
        mistakes.raise_if_any()
        return {"endpoint": self.endpoint, "events": ticked(self.events)}


class SwitchForm(Form):
    enabled: str = ""


class ReplayForm(Form):
    failed_until: str = ""


async def _webhooks_page(
    request: ConsoleRequest, mail: MailService, paging: dict[str, Any] = FIRST_PAGE
) -> Template:
    webhooks = await mail.webhooks.list(**paging)
    return page(
        request,
        "webhooks",
        url("webhooks"),
        webhooks=webhooks,
        health={hook.id: await mail.webhooks.health(hook.id) for hook in webhooks.data},
        event_types=EVENT_TYPES,
    )


async def _webhook_page(
    request: ConsoleRequest, mail: MailService, id: str, issued: WebhookSecret | None = None
) -> Template:
    return page(
        request,
        "webhook",
        url("webhooks", id),
        webhook=await mail.webhooks.get(id),
        health=await mail.webhooks.health(id),
        event_types=EVENT_TYPES,
        issued=issued,
    )


class WebhooksController(Controller):
    path = "/webhooks"

    @get()
    async def index(self, request: ConsoleRequest, mail: Mail, paging: Paging) -> Template:
        return await _webhooks_page(request, mail, paging)

    @post()
    @on_error(_webhooks_page)
    async def create(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[WebhookForm]
    ) -> Template:
        issued = await mail.webhooks.create(caller=request.user, **data.fields(mail))
        request.posted.clear()
        return await _webhook_page(request, mail, issued.id, issued)

    @get("/{id:str}")
    async def show(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Template:
        return await _webhook_page(request, mail, id)

    @post("/{id:str}")
    @on_error(_webhook_page)
    async def update(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[WebhookForm],
    ) -> Redirect:
        fields = data.fields(mail, (await mail.webhooks.get(id)).endpoint)
        await mail.webhooks.update(id, caller=request.user, **fields)
        return done(mail, "Saved the webhook.", url("webhooks", id))

    @post("/{id:str}/switch")
    @on_error(_webhook_page)
    async def switch(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[SwitchForm],
    ) -> Redirect:
        enabled = data.enabled == "true"
        await mail.webhooks.update(
            id, caller=request.user, status="enabled" if enabled else "disabled"
        )
        notice = "The webhook is enabled." if enabled else "The webhook is disabled."
        return done(mail, notice, url("webhooks", id))

    @post("/{id:str}/replay")
    @on_error(_webhook_page)
    async def replay(
        self,
        request: ConsoleRequest,
        mail: Mail,
        id: FromPath[str],
        data: URLEncodedBody[ReplayForm],
    ) -> Redirect:
        until = data.failed_until or None
        result = await mail.webhooks.replay(id, failed_until=until, caller=request.user)
        notice = f"Replayed {counted(result.replayed, 'event')} of this webhook."
        return done(mail, notice, url("webhooks", id))

    @post("/{id:str}/rotate")
    @on_error(_webhook_page)
    async def rotate(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Template:
        issued = await mail.webhooks.rotate_secret(id, caller=request.user)
        return await _webhook_page(request, mail, id, issued)

    @post("/{id:str}/delete")
    @on_error(_webhook_page)
    async def delete(self, request: ConsoleRequest, mail: Mail, id: FromPath[str]) -> Redirect:
        await mail.webhooks.delete(id, caller=request.user)
        return done(mail, "Deleted the webhook.", url("webhooks"))
