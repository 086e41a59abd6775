"""Event webhooks: their endpoints, secrets and failures."""

from typing import Any

from litestar.response.base import ASGIResponse

from mailsvc.model.errors import InvalidRequestError
from mailsvc.web.console.page import Pages, url_of
from mailsvc.web.console.visit import Visit
from mailsvc.webhooks.admin import EVENT_TYPES, WebhookSecret

pages = Pages()
_WEBHOOK = "/webhooks/{id}"


@pages.get("/webhooks")
async def webhooks(visit: Visit) -> ASGIResponse:
    listed = await visit.mail.webhooks.list(**visit.paging())
    health = {hook.id: await visit.mail.webhooks.health(hook.id) for hook in listed.data}
    return visit.show("webhooks", webhooks=listed, health=health, event_types=EVENT_TYPES)


@pages.post("/webhooks", origin="/webhooks")
async def create(visit: Visit) -> ASGIResponse:
    issued = await visit.mail.webhooks.create(caller=visit.caller, **_fields(visit))
    visit.clear_form()
    visit.parameters = {"id": issued.id}
    visit.path = url_of(_WEBHOOK, visit.parameters)
    return await webhook(visit, issued)


@pages.get(_WEBHOOK)
async def webhook(visit: Visit, issued: WebhookSecret | None = None) -> ASGIResponse:
    return visit.show(
        "webhook",
        webhook=await visit.mail.webhooks.get(visit["id"]),
        health=await visit.mail.webhooks.health(visit["id"]),
        event_types=EVENT_TYPES,
        issued=issued,
    )


@pages.post(_WEBHOOK, origin=_WEBHOOK)
async def update(visit: Visit) -> ASGIResponse:
    await visit.mail.webhooks.update(visit["id"], caller=visit.caller, **_fields(visit))
    return visit.done("Saved the webhook.")


@pages.post(f"{_WEBHOOK}/switch", origin=_WEBHOOK)
async def switch(visit: Visit) -> ASGIResponse:
    status = "enabled" if visit.form["enabled"] == "true" else "disabled"
    await visit.mail.webhooks.update(visit["id"], caller=visit.caller, status=status)
    return visit.done(f"The webhook is {status}.")


@pages.post(f"{_WEBHOOK}/rotate", origin=_WEBHOOK)
async def rotate(visit: Visit) -> ASGIResponse:
    issued = await visit.mail.webhooks.rotate_secret(visit["id"], caller=visit.caller)
    return await webhook(visit, issued)


@pages.post(f"{_WEBHOOK}/delete", origin=_WEBHOOK)
async def delete(visit: Visit) -> ASGIResponse:
    await visit.mail.webhooks.delete(visit["id"], caller=visit.caller)
    return visit.done("Deleted the webhook.", "/admin/webhooks")


def _fields(visit: Visit) -> dict[str, Any]:
    if not visit.form.all("events"):
        raise InvalidRequestError("events: tick at least one")
    return {"endpoint": visit.form["endpoint"], "events": visit.form.all("events")}
