"""Live settings, with the providers and the test mail beside them."""

from litestar.response.base import ASGIResponse

from mailsvc.model.emails import TestMailResult
from mailsvc.providers.kinds import all_kinds
from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit
from mailsvc.web.formatting import counted

pages = Pages()


@pages.get("/settings")
async def settings(visit: Visit, tested: TestMailResult | None = None) -> ASGIResponse:
    kinds = all_kinds().items()
    return visit.show(
        "settings",
        settings=visit.mail.settings.get(),
        providers=(await visit.mail.providers.list()).data,
        kinds=sorted(kinds, key=lambda k: (k[0] != "smtp", not k[1].delivers, k[1].title)),
        tested=tested,
    )


@pages.post("/settings", origin="/settings")
async def save(visit: Visit) -> ASGIResponse:
    """A field left alone is not saved, so it keeps its source and anyone else's change."""
    form, live = visit.form, visit.mail.settings
    changes = {name: form[name] for name in live.get() if form.changed(name)}
    if not changes:
        return visit.done("Nothing had changed.")
    await live.update(changes, caller=visit.caller)
    if "queue_delivery" in changes:
        mode = "queued" if live.current.queue_delivery else "delivered inline"
        return visit.done(f"New mail is {mode}.")
    return visit.done(f"Saved {counted(len(changes), 'setting')}.")


@pages.post("/settings/reset", origin="/settings")
async def reset(visit: Visit) -> ASGIResponse:
    await visit.mail.settings.reset(visit.form["setting"], caller=visit.caller)
    return visit.done(f"{visit.form['setting']} is back at its boot value.")


@pages.post("/settings/test", origin="/settings")
async def send_test(visit: Visit) -> ASGIResponse:
    chosen = visit.form.filled("provider")
    return await settings(visit, await visit.mail.send_test(to=visit.form["to"], **chosen))
