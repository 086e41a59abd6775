"""`mail.emails`: reading emails, and rescheduling, canceling or retrying one."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any, Never

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.core import Core
from mailsvc.delivery import contents, queries, records, search
from mailsvc.delivery.accept import job_for, route_of
from mailsvc.delivery.contents import Content
from mailsvc.delivery.job import EmailHandler
from mailsvc.delivery.message_builder import MessageBuilder
from mailsvc.delivery.queries import Email
from mailsvc.delivery.records import obstacle_to, stranded
from mailsvc.delivery.search import find_email
from mailsvc.delivery.status import EmailEvent, Lifecycle
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.emails import EmailRecord, EmailSummary, Status
from mailsvc.model.errors import AccessError, ConflictError, NotFoundError
from mailsvc.model.message import Attachment, Message
from mailsvc.model.paging import Page, Reference
from mailsvc.model.parsing import from_keywords
from mailsvc.model.requests import EmailFilter, LastEvent, StatusName
from mailsvc.model.times import parse_instant
from mailsvc.providers.selector import ProviderSelector
from mailsvc.queue.queries import job_control, jobs
from mailsvc.queue.queries.dead_letters import lock_dead_of_email, revive
from mailsvc.store.tables.emails import emails
from mailsvc.store.transaction import DamagedError, now


class Emails:
    def __init__(
        self,
        core: Core,
        builder: MessageBuilder,
        lifecycle: Lifecycle,
        handler: EmailHandler,
        selector: ProviderSelector,
    ) -> None:
        self._selector = selector
        self._database = core.database
        self._tenants = core.tenants
        self._builder = builder
        self._lifecycle = lifecycle
        self._handler = handler

    async def get(self, id: str, *, caller: Caller = LOCAL) -> EmailRecord:
        def read(conn: Connection) -> tuple[Any, ...]:
            found = find_email(conn, id, caller)
            email = found.email
            recipients = queries.load_recipients(conn, [email.id])[email.id]
            timeline = search.read_timeline(conn, email.id)
            obstacle = obstacle_to(
                conn, self._selector, email, self._tenants.get(email.tenant or "")
            )
            erased = not contents.having_content(conn, [email.id])
            return found, recipients, timeline, obstacle, erased

        found, recipients, timeline, obstacle, erased = await self._database.read(read)
        email = found.email
        shown: Content | Message | None = None
        if caller.reads_content and not (email.sensitive or erased):
            # The record of an email whose content is damaged must still open.
            with suppress(DamagedError, ValueError):
                shown = await self._builder.content(email)
        if isinstance(shown, Content) and shown.raw is not None:
            shown = await self._builder.message(email, shown)
        return records.record(found, recipients, timeline, shown, obstacle, caller, erased=erased)

    async def raw(self, id: str, *, caller: Caller = LOCAL) -> bytes:
        """The message as a provider got it, or would get it now."""
        email, content = await self._content(id, caller)
        was_sent, signature = await self._database.read(search.last_signature, email.id)
        built = await self._builder.build(email, content, sign=not was_sent and self._signs(email))
        return (signature or b"") + built.data

    async def attachment(self, id: str, index: int, *, caller: Caller = LOCAL) -> Attachment:
        files = (await self._builder.message(*await self._content(id, caller))).attachments
        if not 0 <= index < len(files):
            raise NotFoundError(f"the email has no attachment number {index}")
        return files[index]

    async def reschedule(
        self, id: str, scheduled_at: str | datetime, *, caller: Caller = LOCAL
    ) -> Reference:
        instant = parse_instant(scheduled_at, "scheduled_at")

        def move(conn: Connection) -> str:
            email = find_email(conn, id, caller).email
            due_at = max(instant, now(conn))
            waits = job_control.reschedule_if_pending(
                conn, email.id, due_at, due_at + email.expires_in
            )
            email = find_email(conn, id, caller).email
            # Once offered, its Date header must stay as it is.
            if not waits or email.attempt_count:
                raise ConflictError(f"it is too late to reschedule: {_progress(email)}")
            queries.save_schedule(conn, email.id, instant)
            after = replace(email, last_event="scheduled" if instant > now(conn) else "queued")
            event = EmailEvent("rescheduled", after, detail=to_datetime(instant).isoformat())
            self._lifecycle.change(conn, [(email, after)], [event])
            return email.id

        return Reference("email", await self._database.write(move))

    async def cancel(self, id: str, *, caller: Caller = LOCAL) -> Reference:
        def cancel(conn: Connection) -> str:
            email = find_email(conn, id, caller).email
            if job_control.withdraw_if_pending(conn, [email.id]):
                self._handler.mark_canceled(conn, [email.id])
            elif email.status != Status.CANCELED:
                raise ConflictError(f"it is too late to cancel: {_progress(email)}")
            return email.id

        return Reference("email", await self._database.write(cancel))

    async def retry(self, id: str, *, caller: Caller = LOCAL) -> Reference:
        """Queues an email again for its failed and suppressed recipients, and for nobody else.

        It keeps its row, and gets a new budget and a new expiry.
        """

        def replay(conn: Connection) -> str:
            email = find_email(conn, id, caller).email
            dead = lock_dead_of_email(conn, email.id)
            expires_at = self._handler.reopen(conn, email.id)
            if dead:
                revive(conn, {dead[0].id: expires_at})
            else:
                jobs.publish(conn, [job_for(email, route_of(email), now(conn))])
            if not (caller.limited_to or caller.tenant):
                record_change(conn, caller, "email.retried", email.id)
            return email.id

        return Reference("email", await self._database.write(replay))

    async def list(
        self,
        *,
        status: StatusName | None = None,
        to: str | None = None,
        tag: str | None = None,
        session_id: str | None = None,
        provider: str | None = None,
        template: str | None = None,
        tenant: str | None = None,
        last_event: LastEvent | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        q: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Page[EmailSummary]:
        """Newest first. `tag` is `name` or `name:value`.

        `q` is words in any order, case or accent, in the subject, the addresses or tags' values.
        """
        wanted = from_keywords(
            EmailFilter,
            unknown,
            status=status,
            to=to,
            tag=tag,
            session_id=session_id,
            provider=provider,
            template=template,
            tenant=tenant,
            last_event=last_event,
            since=since,
            until=until,
            q=q,
            limit=limit,
            after=after,
            before=before,
        )

        def read(conn: Connection) -> Page[search.Found]:
            self._tenants.check_filter(conn, caller.tenant_for(wanted.tenant), emails)
            return search.search(conn, wanted, caller)

        return (await self._database.read(read)).map(
            lambda found: records.summary(found, stranded(self._selector, found.email), caller)
        )

    async def summaries(
        self, ids: Collection[str], *, caller: Caller = LOCAL
    ) -> dict[str, EmailSummary]:
        """By id, those of the emails that exist."""
        return {
            each.email.id: records.summary(each, stranded(self._selector, each.email), caller)
            for each in await self._database.read(search.find_emails, ids, caller)
        }

    async def statuses_of(
        self, address: str, ids: Collection[str], *, caller: Caller = LOCAL
    ) -> dict[str, str]:
        """By id, what became of each of those emails for that one recipient."""
        return await self._database.read(search.statuses_of, address, ids, caller)

    def _signs(self, email: Email) -> bool:
        """Whether the provider that last had the email, or else its first, gets it signed."""
        last = self._selector.active_providers.get(email.provider or "")
        providers = [last] if last else self._selector.eligible(route_of(email))
        return providers[0].spec.dkim if providers else True

    async def _content(self, id: str, caller: Caller) -> tuple[Email, Content]:
        email = (await self._database.read(find_email, id, caller)).email
        if not caller.reads_content:
            raise AccessError("this key may read no content", name="restricted_api_key", status=401)
        if email.sensitive:
            raise ConflictError("the email is sensitive, so its content is never shown")
        if (content := await self._builder.content(email)) is None:
            raise ConflictError("the email's content has been erased")
        return email, content


def _progress(email: Email) -> str:
    if email.status == Status.QUEUED:
        return "delivery of the email has begun"
    return f"the email's status is {email.status}"
