"""The queue's state, its dead letters, and its controls."""

from mailsvc.model.paging import Page
from mailsvc.model.parsing import Shape
from mailsvc.model.requests import EmailFilter, Label, PriorityName
from mailsvc.queue.records import (
    DeadLetter,
    DeadLetterChoice,
    Paused,
    Processed,
    Purged,
    QueueState,
    Replayed,
    SessionCanceled,
)
from mailsvc.web.access import Access
from mailsvc.web.api.route import Call, Routes

routes = Routes("Queue")


class PauseRequest(Shape, frozen=True):
    priority: PriorityName | None = None


class CancelRequest(Shape, frozen=True):
    session_id: Label


@routes.add("GET /queue/state", Access.READ)
async def queue_state(call: Call) -> QueueState:
    """One consistent snapshot of the queue."""
    return await call.mail.queue.state()


@routes.add("GET /queue/failed", Access.READ, query=EmailFilter)
async def list_failed(call: Call) -> Page[DeadLetter]:
    """List the dead letters, newest first."""
    return await call.mail.queue.failed(caller=call.caller, **call.query())


@routes.add("POST /queue/failed/replay", Access.ADMIN, body=DeadLetterChoice)
async def replay(call: Call) -> Replayed:
    """Give dead letters a new budget, chosen by `ids`, `all` or the filters of `GET /emails`."""
    return await call.mail.queue.replay(**await call.fields())


@routes.add("POST /queue/failed/purge", Access.ADMIN, body=DeadLetterChoice)
async def purge(call: Call) -> Purged:
    """Delete dead letters. Their emails stay, as `failed`."""
    return await call.mail.queue.purge(**await call.fields())


@routes.add("POST /queue/pause", Access.ADMIN, body=PauseRequest)
async def pause(call: Call) -> Paused:
    """Hold all work, inline sends too, or only that of one priority."""
    return await call.mail.queue.pause(caller=call.caller, **await call.fields())


@routes.add("POST /queue/resume", Access.ADMIN, body=PauseRequest)
async def resume(call: Call) -> Paused:
    """Release all work, or that of one priority."""
    return await call.mail.queue.resume(caller=call.caller, **await call.fields())


@routes.add("POST /queue/process", Access.ADMIN)
async def process(call: Call) -> Processed:
    """Reap leases that have run out, and make waiting retries due now."""
    return await call.mail.queue.process()


@routes.add("POST /queue/cancel", Access.ADMIN, body=CancelRequest)
async def cancel_session(call: Call) -> SessionCanceled:
    """Cancel all of a session's work that is still waiting."""
    return await call.mail.queue.cancel(**await call.fields())
