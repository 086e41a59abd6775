"""API keys, and the record of who changed what."""

from litestar.response.base import ASGIResponse

from mailsvc.operations.keys import IssuedKey
from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit

pages = Pages()
_KEY = "/keys/{id}"


@pages.get("/keys")
async def keys(visit: Visit, issued: IssuedKey | None = None) -> ASGIResponse:
    return visit.show("keys", keys=await visit.mail.keys.list(**visit.paging()), issued=issued)


@pages.post("/keys", origin="/keys")
async def create(visit: Visit) -> ASGIResponse:
    fields = {name: visit.form[name] for name in ("name", "permission", "rate")}
    issued = await visit.mail.keys.create(caller=visit.caller, **fields)
    visit.clear_form()
    # Shown in this answer alone: a redirect would need the token kept somewhere.
    return await keys(visit, issued)


@pages.get(_KEY)
async def key(visit: Visit, issued: IssuedKey | None = None) -> ASGIResponse:
    return visit.show("key", key=await visit.mail.keys.get(visit["id"]), issued=issued)


@pages.post(_KEY, origin=_KEY)
async def update(visit: Visit) -> ASGIResponse:
    changes = {name: visit.form[name] for name in ("name", "rate") if visit.form.changed(name)}
    await visit.mail.keys.update(visit["id"], caller=visit.caller, **changes)
    return visit.done("Saved the key." if changes else "Nothing had changed.")


@pages.post(f"{_KEY}/rotate", origin=_KEY)
async def rotate(visit: Visit) -> ASGIResponse:
    grace = visit.form["grace"]
    return await key(
        visit, await visit.mail.keys.rotate(visit["id"], caller=visit.caller, grace=grace)
    )


@pages.post(f"{_KEY}/revoke", origin="/keys")
async def revoke(visit: Visit) -> ASGIResponse:
    await visit.mail.keys.revoke(visit["id"], caller=visit.caller)
    return visit.done("The key is revoked.")


@pages.get("/audit")
async def audit(visit: Visit) -> ASGIResponse:
    entries = await visit.mail.audit.list(**visit.query.filled("action"), **visit.paging())
    return visit.show("audit", entries=entries)
