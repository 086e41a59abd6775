"""The queue's live state, its dead letters, and its controls."""

from typing import Any

from litestar.response.base import ASGIResponse

from mailsvc.model.errors import InvalidRequestError
from mailsvc.web.access import Access
from mailsvc.web.console.page import Pages
from mailsvc.web.console.visit import Visit
from mailsvc.web.formatting import counted

pages = Pages()
_SESSIONS_SHOWN = 50


@pages.get("/queue", Access.READ)
async def queue(visit: Visit) -> ASGIResponse:
    state = await visit.mail.queue.state()
    busy = state.sessions_with_pending_work[:_SESSIONS_SHOWN]
    return visit.show("queue", state=state, sessions=await visit.mail.queue.session_labels(busy))


@pages.get("/queue/failed", Access.READ)
async def dead_letters(visit: Visit) -> ASGIResponse:
    letters = await visit.mail.queue.failed(caller=visit.caller, **visit.paging())
    return visit.show("dead_letters", state=await visit.mail.queue.state(), letters=letters)


@pages.post("/queue/failed/replay", origin="/queue/failed")
async def replay(visit: Visit) -> ASGIResponse:
    result = await visit.mail.queue.replay(**_chosen(visit))
    skipped = f" Skipped {result.skipped:,} that can no longer be sent." if result.skipped else ""
    return visit.done(f"Replayed {counted(result.replayed, 'dead letter')}.{skipped}")


@pages.post("/queue/failed/purge", origin="/queue/failed")
async def purge(visit: Visit) -> ASGIResponse:
    result = await visit.mail.queue.purge(**_chosen(visit))
    return visit.done(f"Purged {counted(result.purged, 'dead letter')}.")


@pages.post("/queue/pause", origin="/queue")
async def pause(visit: Visit) -> ASGIResponse:
    priority = visit.form["priority"] or None
    await visit.mail.queue.pause(priority, caller=visit.caller)
    return visit.done(f"Paused {priority or 'all'} work.")


@pages.post("/queue/resume", origin="/queue")
async def resume(visit: Visit) -> ASGIResponse:
    priority = visit.form["priority"] or None
    await visit.mail.queue.resume(priority, caller=visit.caller)
    return visit.done(f"Resumed {priority or 'all'} work.")


@pages.post("/queue/process", origin="/queue")
async def process(visit: Visit) -> ASGIResponse:
    result = await visit.mail.queue.process()
    return visit.done(
        f"Made {counted(result.made_due, 'waiting job')} due now, "
        f"and took back {counted(result.reaped, 'stuck job')}."
    )


@pages.post("/queue/cancel", origin="/queue")
async def cancel_session(visit: Visit) -> ASGIResponse:
    result = await visit.mail.queue.cancel(visit.form.exact("session_id"))
    return visit.done(f"Canceled {counted(result.canceled, 'job')} of {result.session_id}.")


def _chosen(visit: Visit) -> dict[str, Any]:
    if visit.form["all"]:
        return {"all": True}
    if not visit.form.all("ids"):
        raise InvalidRequestError("tick at least one dead letter first")
    return {"ids": visit.form.all("ids")}
