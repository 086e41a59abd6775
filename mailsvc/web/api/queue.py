"""The queue's state, its dead letters, and its controls."""

from typing import Any

import msgspec
from litestar import get, post
from litestar.params import JSONBody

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
from mailsvc.web.api.base import ApiController, CurrentCaller, Mail
from mailsvc.web.api.bodies import keywords
from mailsvc.web.api.query import Query, query
from mailsvc.web.api.request import ApiRequest


class PauseRequest(Shape, frozen=True):
    priority: PriorityName | None = None


class CancelRequest(Shape, frozen=True):
    session_id: Label


class QueueController(ApiController):
    path = "/queue"
    tags = ("Queue",)

    @get("/state", access=Access.READ)
    async def get_state(self, mail: Mail) -> QueueState:
        """One consistent snapshot of the queue."""
        return await mail.queue.state()

    @get("/failed", access=Access.READ, dependencies={"filters": query(EmailFilter)})
    async def list_failed(
        self, mail: Mail, caller: CurrentCaller, filters: Query[EmailFilter]
    ) -> Page[DeadLetter]:
        """List the dead letters, newest first."""
        return await mail.queue.failed(caller=caller, **keywords(filters))

    @post("/failed/replay", status_code=200, example={"all": True})
    async def replay(
        self,
        request: ApiRequest,
        mail: Mail,
        caller: CurrentCaller,
        data: JSONBody[DeadLetterChoice],
    ) -> Replayed:
        """Try dead letters again. Choose them by `ids`, `all` or the filters of `GET /emails`."""
        return await mail.queue.replay(caller=caller, **_as_sent(data, request))

    @post("/failed/purge", status_code=200, example={"session_id": "import-42"})
    async def purge(
        self,
        request: ApiRequest,
        mail: Mail,
        caller: CurrentCaller,
        data: JSONBody[DeadLetterChoice],
    ) -> Purged:
        """Delete dead letters. Their emails stay, as `failed`."""
        return await mail.queue.purge(caller=caller, **_as_sent(data, request))

    @post("/pause", status_code=200)
    async def pause(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[PauseRequest]
    ) -> Paused:
        """Hold all work, inline sends too, or only that of one priority."""
        return await mail.queue.pause(priority=data.priority, caller=caller)

    @post("/resume", status_code=200)
    async def resume(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[PauseRequest]
    ) -> Paused:
        """Release all work, or that of one priority."""
        return await mail.queue.resume(priority=data.priority, caller=caller)

    @post("/process", status_code=200)
    async def process(self, mail: Mail) -> Processed:
        """Reap leases that have run out, and make waiting retries due now."""
        return await mail.queue.process()

    @post("/cancel", status_code=200, example={"session_id": "import-42"})
    async def cancel_session(
        self, mail: Mail, caller: CurrentCaller, data: JSONBody[CancelRequest]
    ) -> SessionCanceled:
        """Cancel a session's waiting work. What is being sent now is not tried again."""
        return await mail.queue.cancel(session_id=data.session_id, caller=caller)

    field_descriptions = {
        DeadLetterChoice: {
            "ids": "Of dead letters, or of their emails.",
            "failed_until": "Spares those that failed after this time.",
        }
    }


def _as_sent(choice: DeadLetterChoice, request: ApiRequest) -> dict[str, Any]:
    """Keeps a field that was sent with its default, so that the service can refuse `limit: 20`."""
    fields = msgspec.to_builtins(choice)
    return {name: fields[name] for name in request.state.sent_fields}
