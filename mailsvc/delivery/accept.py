"""Accepts mail, queued or inline: stores one row, its content, and one job with the row's id.

Nothing is answered before its commit is on disk.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.live import NOT_DURABLE, Settings
from mailsvc.config.secrets import Vault
from mailsvc.delivery import contents, idempotency, queries
from mailsvc.delivery.idempotency import EarlierRequest, IdempotencyKey, key_for
from mailsvc.delivery.prepare import Draft, Preparer
from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.delivery.status import Lifecycle, ended
from mailsvc.delivery.suppressions import Blocked, RecipientScreen, screened, without_reason
from mailsvc.mime.read.relayed import Relayed
from mailsvc.model import limits
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.emails import (
    UNFINISHED,
    BatchError,
    BatchResult,
    RecipientStatus,
    SendResult,
    Status,
)
from mailsvc.model.errors import (
    DeliveryError,
    InvalidRequestError,
    MailError,
    StoreError,
    UnavailableError,
)
from mailsvc.model.parsing import convert
from mailsvc.model.requests import SendRequest
from mailsvc.model.sharing import in_turns
from mailsvc.providers.selector import Route
from mailsvc.queue.inline import InlineRun
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import NewJob
from mailsvc.queue.runner import Runner
from mailsvc.store.transaction import after_commit, now

EMAIL_JOB = "email.send"
PERMANENT_KEY_SCOPE = "\nonce"


def route_of(email: Email) -> Route:
    return Route(email.read_addresses().sender.domain, email.providers or "")


def job_for(email: Email, route: Route, due_at: int | None = None) -> NewJob:
    due_at = email.date if due_at is None else due_at
    return NewJob(
        kind=EMAIL_JOB,
        payload={"email_id": email.id},
        lane=route.lane,
        priority=email.priority,
        due_at=due_at,
        expires_at=due_at + email.expires_in,
        email_id=email.id,
        session_db_id=email.session_db_id,
    )


class EmailStore:
    def __init__(self, screen: RecipientScreen, lifecycle: Lifecycle) -> None:
        self.screen = screen
        self._lifecycle = lifecycle

    def enqueue(self, conn: Connection, drafts: Sequence[Draft]) -> list[Email]:
        """Returns each email as stored: `queued`, or `suppressed` and so without a job."""
        stored = self.store(conn, drafts)
        queued = zip(stored, drafts, strict=True)
        jobs.publish(conn, [job_for(e, d.route) for e, d in queued if e.status == Status.QUEUED])
        return stored

    def store(
        self, conn: Connection, drafts: Sequence[Draft], blocked: Blocked | None = None
    ) -> list[Email]:
        """Writes the rows. The caller gives each `queued` one its job, in this transaction."""
        if not drafts:
            return []
        if blocked is None:
            addressed = (r for draft in drafts for r in draft.recipients)
            blocked = self.screen.blocked(conn, addressed, (draft.email for draft in drafts))
        sessions = queries.number_sessions(conn, {d.session_id for d in drafts if d.session_id})
        stored: list[Email] = []
        everyone: list[EnvelopeRecipient] = []
        for draft in drafts:
            email, recipients = draft.email, screened(draft.recipients, blocked)
            if draft.session_id:
                email = replace(email, session_db_id=sessions[draft.session_id])
            if blocked and all(r.status != RecipientStatus.PENDING for r in recipients):
                email = ended(email, recipients, now(conn))
            stored.append(email)
            everyone += recipients
        queries.insert_emails(conn, stored, everyone)
        contents.insert_contents(conn, [(d.email.id, d.content, d.blobs) for d in drafts])
        queries.insert_tags(
            conn,
            [
                {"email_id": d.email.id, "position": number, "name": tag.name, "value": tag.value}
                for d in drafts
                for number, tag in enumerate(d.tags)
            ],
        )
        self._lifecycle.accept(conn, stored)
        return stored


class _Answer(Struct, frozen=True, omit_defaults=True):
    """The answer that is stored with an idempotency key. Its field names are a stored format."""

    ids: list[str]
    inline: bool = False
    errors: list[BatchError] | None = None


class _Submission(Struct, frozen=True):
    drafts: Sequence[Draft]
    key: IdempotencyKey | None
    inline: bool
    errors: list[BatchError] | None = None

    def answer(self) -> str:
        ids = [draft.email.id for draft in self.drafts]
        return msgspec.json.encode(_Answer(ids, self.inline, self.errors)).decode()


class _Accepted(Struct, frozen=True):
    emails: list[Email]
    runs: Sequence[InlineRun] = ()


class Acceptor:
    def __init__(
        self,
        runner: Runner,
        settings: Settings,
        preparer: Preparer,
        email_store: EmailStore,
        vault: Vault,
    ) -> None:
        self._runner = runner
        self._database = runner.database
        self._durable = runner.database.backend.durable
        self._settings = settings
        self._preparer = preparer
        self._email_store = email_store
        self._vault = vault

    async def send(
        self,
        request: SendRequest,
        *,
        caller: Caller = LOCAL,
        idempotency_key: str | None = None,
        inline: bool | None = None,
    ) -> SendResult:
        """`inline` overrides the setting. Raises `DeliveryError` if an inline send fails."""
        key = key_for(idempotency_key, "send", request, caller, self._vault)
        try:
            draft = await self._preparer.prepare(request, caller)
        except MailError as refusal:
            return (await self._repeat_or_raise(key, refusal)).data[0]
        return await self.send_draft(draft, key=key, inline=inline)

    async def dry_run(self, request: SendRequest) -> tuple[Draft, dict[str, str]]:
        """Checks a request and stores nothing. Also says, by address, who would not be mailed."""
        draft = await self._preparer.prepare(request, LOCAL)
        screen = self._email_store.screen
        blocked = await self._database.read(screen.blocked, draft.recipients, [draft.email])
        return draft, {r.address: r.reply for r in screened(draft.recipients, blocked) if r.reply}

    def check_envelope_sender(self, sender: str, caller: Caller) -> None:
        """Raises `InvalidRequestError` if the caller's tenant may not send as that address."""
        self._preparer.check_envelope_sender(sender, caller)

    def draft_relayed(
        self, id: str, now: int, relayed: Relayed, sender: str, to: Sequence[str], caller: Caller
    ) -> Draft:
        """Checks a message that came by SMTP, for `send_draft`. It may be called in a thread."""
        return self._preparer.build_relayed(id, now, relayed, sender, to, caller)

    async def send_draft(
        self, draft: Draft, *, key: IdempotencyKey | None = None, inline: bool | None = None
    ) -> SendResult:
        if inline is None:
            inline = not self._settings.current.queue_delivery
        inline = inline and draft.email.date <= draft.email.created_at
        return (await self._submit(_Submission([draft], key, inline))).data[0]

    async def send_once(self, request: SendRequest, key: str) -> SendResult | None:
        """Queues the mail, unless this key has ever been used before: then it returns None."""
        draft = await self._preparer.prepare(request, LOCAL)
        accepted = await self._store(
            _Submission([draft], IdempotencyKey(PERMANENT_KEY_SCOPE, key, "", None), False)
        )
        return None if isinstance(accepted, EarlierRequest) else _result(accepted.emails[0])

    async def send_batch(
        self,
        requests: Any,
        *,
        caller: Caller = LOCAL,
        idempotency_key: str | None = None,
        permissive: bool = False,
    ) -> BatchResult:
        """Takes decoded JSON, since a permissive batch goes on past a malformed message."""
        if not isinstance(requests, list) or not 0 < len(requests) <= limits.BATCH_MESSAGES:
            raise InvalidRequestError(
                f"body: a batch is a list of 1 to {limits.BATCH_MESSAGES} messages"
            )
        key = key_for(idempotency_key, f"batch {permissive}", requests, caller, self._vault)
        drafts, errors, rendered_bytes = [], [], 0
        async for index, request in in_turns(enumerate(requests)):
            try:
                message = convert(request, SendRequest)
                if message.template and rendered_bytes > limits.REQUEST_BYTES:
                    raise InvalidRequestError(
                        "template: a batch's templates may render at most "
                        f"{limits.REQUEST_BYTES >> 20} MB together; send smaller batches"
                    )
                drafts.append(await self._preparer.prepare(message, caller))
                rendered_bytes += len(drafts[-1].content) if message.template else 0
            except MailError as error:
                if not (permissive and isinstance(error, InvalidRequestError)):
                    error.message = f"emails[{index}]: {error.message}"
                    error.args = (error.message,)
                    return await self._repeat_or_raise(key, error)
                errors.append(BatchError(index, error.message))
        return await self._submit(_Submission(drafts, key, False, errors if permissive else None))

    async def _submit(self, submission: _Submission) -> BatchResult:
        accepted = await self._store(submission)
        if isinstance(accepted, EarlierRequest):
            assert submission.key
            return await self._repeat(accepted.answer_for(submission.key))
        stored = accepted.emails
        if accepted.runs:
            await asyncio.gather(*(run.wait() for run in accepted.runs))
            # If the database has gone away since, the mail is still safely `queued`.
            with suppress(StoreError):
                stored = await self._load([email.id for email in stored])
        raises = submission.inline or (not self._durable and len(stored) == 1)
        return BatchResult([_result_or_raise(email, raises) for email in stored], submission.errors)

    async def _store(self, submission: _Submission) -> _Accepted | EarlierRequest:
        if not self._durable:
            self._refuse_what_needs_a_queue(submission.drafts)
        heavy = sum(draft.email.size for draft in submission.drafts) >= 8 * limits.LARGE_BYTES
        return await self._database.write_together(self._accept, submission, heavy=heavy)

    def _accept(
        self, conn: Connection, batch: list[_Submission]
    ) -> list[_Accepted | EarlierRequest]:
        # Claim the keys in sorted order, or two processes with the same keys could deadlock.
        keyed = sorted((s.key.scope, s.key.key, n, s.key) for n, s in enumerate(batch) if s.key)
        claimed = {n: idempotency.claim(conn, key, batch[n].answer()) for *_, n, key in keyed}
        earlier = [claimed.get(n) for n in range(len(batch))]
        new = [s for s, repeated in zip(batch, earlier, strict=True) if not repeated]
        queued = [d for s in new if not s.inline and self._durable for d in s.drafts]
        stored = iter(self._email_store.enqueue(conn, queued))
        results: list[_Accepted | EarlierRequest] = []
        for submission, repeated in zip(batch, earlier, strict=True):
            if repeated:
                results.append(repeated)
            elif submission.inline or not self._durable:
                results.append(self._accept_inline(conn, submission.drafts))
            else:
                results.append(_Accepted([next(stored) for _ in submission.drafts]))
        return results

    def _accept_inline(self, conn: Connection, drafts: Sequence[Draft]) -> _Accepted:
        stored, runs = self._email_store.store(conn, drafts), []
        for email, draft in zip(stored, drafts, strict=True):
            if email.status == Status.QUEUED:
                job = jobs.publish_leased(conn, job_for(email, draft.route), self._runner.lease)
                runs.append(InlineRun(self._runner, job, has_queue=self._durable))
                # Started by the commit, so that it runs even if the caller has hung up.
                after_commit(conn, runs[-1].start)
        return _Accepted(stored, runs)

    def _refuse_what_needs_a_queue(self, drafts: Sequence[Draft]) -> None:
        for email in (draft.email for draft in drafts):
            if email.date > email.created_at:
                raise InvalidRequestError(f"scheduled_at: {NOT_DURABLE}")
            if email.priority in self._settings.paused:
                raise UnavailableError(f"sending is paused, and {NOT_DURABLE}")

    async def _repeat_or_raise(self, key: IdempotencyKey | None, refusal: MailError) -> BatchResult:
        """A repeated request gets its first answer, even if its template or provider is gone."""
        earlier = await self._database.read(idempotency.recall, key) if key else None
        if not (key and earlier):
            raise refusal
        return await self._repeat(earlier.answer_for(key))

    async def _repeat(self, stored_answer: str) -> BatchResult:
        answer = msgspec.json.decode(stored_answer, type=_Answer)
        found = {email.id: email for email in await self._load(answer.ids)}
        gone = set(answer.ids) - found.keys()
        deleted = await self._database.read(idempotency.statuses_when_deleted, gone) if gone else {}
        if answer.inline and deleted.get(id := answer.ids[0]) == Status.FAILED:
            raise DeliveryError(f"email {id} failed, and its record has since been deleted", id=id)
        results = [
            _result_or_raise(found[id], answer.inline)
            if id in found
            else SendResult(id, deleted[id])
            for id in answer.ids
        ]
        return BatchResult(results, answer.errors)

    async def _load(self, ids: list[str]) -> list[Email]:
        found = await self._database.read(queries.load_emails, ids)
        return [found[id] for id in ids if id in found]


def _result_or_raise(email: Email, raises: bool) -> SendResult:
    if email.status == Status.FAILED and raises:
        error = without_reason(email.error) if email.tenant else email.error
        raise DeliveryError(f"email {email.id} failed: {error}", id=email.id)
    return _result(email)


def _result(email: Email) -> SendResult:
    status = Status(email.status)
    return SendResult(email.id, Status.QUEUED if status in UNFINISHED else status)
