"""The queue's live state, its dead letters, and its controls."""

from collections.abc import Sequence
from typing import Any

from litestar import Controller, get, post
from litestar.params import URLEncodedBody
from litestar.response import Redirect, Template

from mailsvc.model.emails import EmailSummary
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.text import counted
from mailsvc.queue.records import DeadLetter, JobState
from mailsvc.service.mail_service import MailService
from mailsvc.web.console.auth import READ
from mailsvc.web.console.requests import FIRST_PAGE, ConsoleRequest, Mail, Paging, filled
from mailsvc.web.console.responses import done, on_error, page, url, with_referring_query
from mailsvc.web.forms import Checkboxes, Form, ticked

_SESSIONS_SHOWN = 50


class PriorityForm(Form):
    #: Empty means every priority.
    priority: str = ""


class CancelForm(Form):
    verbatim = ("session_id",)

    session_id: str = ""


class DeadLettersForm(Form):
    all: str = ""
    #: With `all`: when the latest of those that the page counted had failed.
    failed_until: str = ""
    ids: Checkboxes = ""

    def selection(self) -> dict[str, Any]:
        if self.all:
            return {"all": True, **filled(failed_until=self.failed_until)}
        if not self.ids:
            raise InvalidRequestError("tick at least one dead letter first")
        return {"ids": ticked(self.ids)}


async def _queue_page(request: ConsoleRequest, mail: MailService) -> Template:
    state = await mail.queue.state()
    sessions = await mail.queue.session_labels(state.sessions_with_pending_work[:_SESSIONS_SHOWN])
    unfinished = await mail.queue.unfinished()
    return page(
        request,
        "queue",
        url("queue"),
        state=state,
        sessions=sessions,
        unfinished=unfinished,
        deferred=await mail.queue.deferred(),
        emails=await _emails_of(request, mail, [*unfinished, *state.recently_processed]),
    )


async def _dead_letters_page(
    request: ConsoleRequest, mail: MailService, paging: dict[str, Any] = FIRST_PAGE
) -> Template:
    letters = await mail.queue.failed(caller=request.user, **paging)
    return page(
        request,
        "dead_letters",
        url("queue", "failed"),
        state=await mail.queue.state(),
        letters=letters,
        total=await mail.queue.count_failed(),
        emails=await _emails_of(request, mail, letters.data),
    )


async def _emails_of(
    request: ConsoleRequest, mail: MailService, jobs: Sequence[JobState | DeadLetter]
) -> dict[str, EmailSummary]:
    ids = [job.email_id for job in jobs if job.email_id]
    return await mail.emails.summaries(ids, caller=request.user)


class QueueController(Controller):
    path = "/queue"

    @get(opt=READ)
    async def show(self, request: ConsoleRequest, mail: Mail) -> Template:
        return await _queue_page(request, mail)

    @post("/pause")
    @on_error(_queue_page)
    async def pause(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[PriorityForm]
    ) -> Redirect:
        await mail.queue.pause(data.priority or None, caller=request.user)
        return done(mail, f"Paused {data.priority or 'all'} work.", url("queue"))

    @post("/resume")
    @on_error(_queue_page)
    async def resume(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[PriorityForm]
    ) -> Redirect:
        await mail.queue.resume(data.priority or None, caller=request.user)
        return done(mail, f"Resumed {data.priority or 'all'} work.", url("queue"))

    @post("/process")
    @on_error(_queue_page)
    async def process(self, request: ConsoleRequest, mail: Mail) -> Redirect:
        result = await mail.queue.process()
        notice = (
            f"Made {counted(result.made_due, 'waiting job')} due now, "
            f"and requeued {counted(result.reaped, 'stuck job')}."
        )
        return done(mail, notice, url("queue"))

    @post("/cancel")
    @on_error(_queue_page)
    async def cancel_session(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[CancelForm]
    ) -> Redirect:
        result = await mail.queue.cancel(data.session_id, caller=request.user)
        notice = f"Canceled {counted(result.canceled, 'job')} of {result.session_id}."
        if result.in_flight:
            notice += f" {result.in_flight:,} being sent may still arrive, but will not be retried."
        return done(mail, notice, url("queue"))

    @get("/failed", opt=READ)
    async def dead_letters(self, request: ConsoleRequest, mail: Mail, paging: Paging) -> Template:
        return await _dead_letters_page(request, mail, paging)

    @post("/failed/replay")
    @on_error(_dead_letters_page)
    async def replay(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[DeadLettersForm]
    ) -> Redirect:
        result = await mail.queue.replay(caller=request.user, **data.selection())
        notice = f"Replayed {counted(result.replayed, 'dead letter')}."
        if result.skipped:
            notice += f" Skipped {result.skipped:,} that can no longer be sent."
        return done(mail, notice, with_referring_query(request, url("queue", "failed")))

    @post("/failed/purge")
    @on_error(_dead_letters_page)
    async def purge(
        self, request: ConsoleRequest, mail: Mail, data: URLEncodedBody[DeadLettersForm]
    ) -> Redirect:
        result = await mail.queue.purge(caller=request.user, **data.selection())
        notice = f"Purged {counted(result.purged, 'dead letter')}."
        return done(mail, notice, with_referring_query(request, url("queue", "failed")))
