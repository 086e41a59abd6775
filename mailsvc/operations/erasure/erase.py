"""`mail.erasures`: erases all data on one address or recipient, and nobody else's.

Most of the work is done before `erase` returns. An `erasure.finish` job does the rest: emails that
were unfinished or damaged, or everything if the process died part way. The job's payload holds the
addresses and ids encrypted, and is cleared when the job is done.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Never, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.core import Core
from mailsvc.mime.addresses import parse_address
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import HOUR, MINUTE, SECOND
from mailsvc.model.errors import InvalidRequestError, MailError
from mailsvc.model.ids import first_id, new_id
from mailsvc.model.logs import log
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.requests import Label
from mailsvc.operations.damage import listed, skipping_damaged
from mailsvc.operations.erasure import queries, scrubbing
from mailsvc.operations.erasure.mentions import Mentions
from mailsvc.operations.erasure.scrubbing import Scope
from mailsvc.queue.handler import Commit, Done, Handler, Outcome, Wait, read_payload
from mailsvc.queue.queries import editing, job_control, jobs, lookup
from mailsvc.queue.queries.jobs import Job, NewJob
from mailsvc.router import erasure
from mailsvc.router.recipients.store import load_recipients
from mailsvc.store.transaction import now

#: Deletes the router's data on a recipient id or an address. Returns the addresses that were that
#: person's alone.
EraseInRouter: TypeAlias = Callable[[Connection, str | None, str | None], set[str]]

_BATCH = 50
#: If the caller's process has not finished the erasure by then, a worker runs it again.
_TAKE_OVER_AFTER = 5 * MINUTE
_CHECK_AGAIN_AFTER = 5 * SECOND
_RETRY_DAMAGED_AFTER = HOUR


class ErasureRequest(Shape, frozen=True):
    address: str | None = None
    recipient_id: Label | None = None
    #: Left false, a suppressed address stays on the list, so that it is not mailed again.
    remove_suppression: bool = False


class Erasure(Struct, frozen=True, kw_only=True):
    object: Literal["erasure"] = "erasure"
    id: str
    #: Emails that were addressed to this person only.
    emails_deleted: int
    #: Emails that had other recipients too. Those recipients' records stay.
    emails_redacted: int
    #: Emails that are being sent, or are still queued for others. They are erased when they end.
    emails_unfinished: int
    #: None if the address was not suppressed.
    suppression: Literal["kept", "removed"] | None
    #: More than one if several recipients had the erased address.
    recipients_deleted: int = 0
    #: Addresses that are or may be someone else's too. Other people's mail to them stays.
    addresses_kept: list[str] = []


class _Recipients(Struct, frozen=True):
    """The erased recipients. This is stored, encrypted, in a job's payload: rename no field."""

    ids: Sequence[str] = ()
    #: Their current and former addresses.
    addresses: Sequence[str] = ()
    by_id: bool = False


class _ErasurePayload(Struct, frozen=True):
    """The payload of an `erasure.finish` job. This is stored: rename no field."""

    sealed_addresses: bytes
    remove_suppression: bool
    #: Mail accepted after this is left alone.
    asked_at: int
    #: The emails that are left to erase. Empty means that the whole erasure is still to do.
    email_ids: Sequence[str] = ()
    sealed_recipients: bytes | None = None


class Erasures(Handler[None]):
    kind = "erasure.finish"
    slots = 1

    def __init__(self, core: Core, erase_in_router: EraseInRouter) -> None:
        self._core = core
        self._database = core.database
        self._erase_in_router = erase_in_router

    async def erase(
        self,
        *,
        address: str | None = None,
        recipient_id: str | None = None,
        remove_suppression: bool = False,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Erasure:
        """Erases an address or a recipient: give one. It cannot be undone, and may be repeated.

        If an email's content is damaged and cannot be deleted, this erases all the rest and then
        raises `MailError`. A job keeps trying that email.
        """
        request = from_keywords(
            ErasureRequest,
            unknown,
            address=address,
            recipient_id=recipient_id,
            remove_suppression=remove_suppression,
        )
        if (request.address is None) == (request.recipient_id is None):
            raise InvalidRequestError(
                "address: give an address or a recipient_id, and not both",
                name=None if request.recipient_id else "missing_required_field",
            )
        if request.address is not None:
            address = parse_address(request.address, "address").mailbox
        id = new_id(self._core.clock.now())

        def begin(conn: Connection) -> tuple[_ErasurePayload, int, int]:
            ids = erasure.recipient_ids(conn, request.recipient_id, address)
            rows = load_recipients(conn, ids)
            own = self._erase_in_router(conn, request.recipient_id, address) | {address}
            known = [row.email for row in rows if row.email]
            payload = _ErasurePayload(
                self._seal(sorted(filter(None, own))),
                request.remove_suppression,
                now(conn),
                sealed_recipients=self._seal(_Recipients(sorted(ids), known, address is None)),
            )
            record_change(conn, caller, "erasure.requested", id)
            return payload, self._publish(conn, payload, _TAKE_OVER_AFTER), len(rows)

        payload, job_id, deleted = await self._database.write_heavy(begin)
        payload = await self._with_former_addresses(payload)
        earlier = await self._earlier_erasures(payload)
        counts, damaged = await self._erase_all(payload, None)
        await self._database.write(job_control.delete_jobs, [job_id])
        # Only an earlier erasure's job still knows the addresses of a recipient who is gone.
        for each in earlier:
            results, skipped = await self._scrub_remaining(each)
            counts["deleted"] += sum(len(result.deleted) for result in results)
            damaged = sorted({*damaged, *skipped})
        if damaged:
            raise _incomplete(counts, damaged)
        effect: Literal["kept", "removed"] = "removed" if payload.remove_suppression else "kept"
        own, known = self._scope(payload).own, self._recipients(payload).addresses
        kept = [each for each in known if counts["spared"] or not own.is_theirs(each)]
        return Erasure(
            id=id,
            emails_deleted=counts["deleted"],
            emails_redacted=counts["redacted"],
            emails_unfinished=counts["unfinished"],
            suppression=effect if counts["suppressions"] else None,
            recipients_deleted=deleted,
            addresses_kept=kept,
        )

    async def run(self, job: Job, work: None) -> Outcome | Commit:
        payload = read_payload(job, _ErasurePayload)
        if not payload.email_ids:
            payload = await self._with_former_addresses(payload)
            await self._erase_all(payload, first_id(payload.asked_at + 1))
            return Commit(partial(_clear_payload, job))
        scope = self._scope(payload)
        results, damaged = await self._scrub_remaining(payload)
        if unfinished := [id for result in results for id in result.unfinished]:
            return Wait(await self._database.read(_next_check, unfinished))
        # The emails' last attempts may have put the address in new replies and webhook events.
        await self._erase_in_jobs(scope)
        await self._database.write_heavy(_erase_elsewhere, scope.own, payload.remove_suppression)
        if damaged:
            log(
                logging.WARNING,
                "erasure cannot delete damaged emails; run mailsvc doctor",
                emails=listed(damaged),
            )
            return Wait(self._core.clock.now() + _RETRY_DAMAGED_AFTER)
        return Commit(partial(_clear_payload, job))

    async def _earlier_erasures(self, payload: _ErasurePayload) -> list[_ErasurePayload]:
        """Earlier erasures of the same recipient or address that have emails left to erase."""
        scope, found = self._scope(payload), []
        for stored in await self._database.read(lookup.payloads_of_kind, self.kind):
            try:
                earlier = msgspec.json.decode(stored, type=_ErasurePayload)
                theirs = self._scope(earlier)
            except (msgspec.DecodeError, ValueError):
                continue  # a job that can't be read fails alone
            is_same_id = not set(scope.recipient_ids).isdisjoint(theirs.recipient_ids)
            if earlier.email_ids and (is_same_id or scope.own.keys & theirs.own.keys):
                found.append(earlier)
        return found

    async def _scrub_remaining(
        self, payload: _ErasurePayload
    ) -> tuple[list[scrubbing.Scrubbed], list[str]]:
        """Erases the emails that a job has left. Also returns those that are too damaged."""
        scope = self._scope(payload)
        return await skipping_damaged(
            lambda ids: self._database.write_heavy(scrubbing.scrub_emails, ids, scope),
            payload.email_ids,
        )

    async def _with_former_addresses(self, payload: _ErasurePayload) -> _ErasurePayload:
        """Adds every address that the recipients were mailed at.

        This scans the emails, so it is kept out of the erasure's first write transaction.
        """
        targets = self._recipients(payload)
        if not targets.ids:
            return payload
        mailed = await self._database.read(queries.addresses_routed_to, targets.ids)
        targets = replace(targets, addresses=sorted({*targets.addresses, *mailed}))
        return replace(payload, sealed_recipients=self._seal(targets))

    async def _erase_all(
        self, payload: _ErasurePayload, below_id: str | None
    ) -> tuple[Counter[str], list[str]]:
        """Returns the counts for the answer, and the emails that are too damaged to erase."""
        damaged: list[str] = []
        scope, counts, after = self._scope(payload), Counter[str](), ""
        own = scope.own
        # Jobs first. Otherwise a send request inserted by SQL could become an email after the scan
        # of the emails has passed it.
        await self._erase_in_jobs(scope)
        if not scope.mailed_at.keys:
            return counts, damaged
        while found := await self._database.read(
            queries.candidate_emails, own.keys, own.search_terms, scope.recipient_ids, after, _BATCH
        ):
            ids = [
                e.id for e in found if e.is_routed or scrubbing.is_addressed_to(e.addresses, own)
            ]
            if ids := [id for id in ids if below_id is None or id < below_id]:
                results, skipped = await skipping_damaged(
                    lambda some: self._database.write_heavy(
                        self._erase_batch, some, payload, scope
                    ),
                    ids,
                )
                counts = sum(results, counts)
                damaged += skipped
            after = found[-1].id
        counts["suppressions"] = await self._database.write_heavy(
            _erase_elsewhere, own, payload.remove_suppression
        )
        if damaged:
            # Asking again might not find them, since the recipient and their addresses are gone.
            retry = replace(payload, email_ids=damaged)
            await self._database.write(self._publish, retry, _RETRY_DAMAGED_AFTER)
        return counts, damaged

    async def _erase_in_jobs(self, scope: Scope) -> None:
        after = 0
        while ids := await self._database.read(
            lookup.jobs_containing, scope.job_search_terms, after, _BATCH
        ):
            await self._database.write_heavy(scrubbing.scrub_jobs, ids, scope)
            after = ids[-1]

    def _erase_batch(
        self, conn: Connection, ids: Sequence[str], payload: _ErasurePayload, scope: Scope
    ) -> Counter[str]:
        done = scrubbing.scrub_emails(conn, ids, scope)
        if done.unfinished:
            self._publish(conn, replace(payload, email_ids=done.unfinished), _CHECK_AGAIN_AFTER)
        return Counter(
            deleted=len(done.deleted),
            redacted=len(done.redacted),
            unfinished=len(done.unfinished),
            spared=done.spared,
        )

    def _publish(self, conn: Connection, payload: _ErasurePayload, wait: int) -> int:
        job = NewJob(kind=self.kind, payload=payload, due_at=now(conn) + wait)
        return jobs.publish_one(conn, job)

    def _seal(self, value: object) -> bytes:
        return self._core.vault.seal(msgspec.json.encode(value))

    def _recipients(self, payload: _ErasurePayload) -> _Recipients:
        if payload.sealed_recipients is None:
            return _Recipients()
        plain = self._core.vault.unseal(payload.sealed_recipients)
        return msgspec.json.decode(plain, type=_Recipients)

    def _scope(self, payload: _ErasurePayload) -> Scope:
        own = msgspec.json.decode(self._core.vault.unseal(payload.sealed_addresses))
        targets = self._recipients(payload)
        return Scope(
            Mentions(own), Mentions([*own, *targets.addresses]), targets.ids, targets.by_id
        )


def _incomplete(counts: Counter[str], damaged: Sequence[str]) -> MailError:
    return MailError(
        f"the erasure is incomplete: these emails could not be erased, because their content is "
        f"damaged in the database: {listed(damaged)}. The rest is done (emails: "
        f"{counts['deleted']} deleted, {counts['redacted']} redacted, {counts['unfinished']} to be "
        "erased once they end). A worker tries again every hour; `mailsvc doctor` says more"
    )


def _erase_elsewhere(conn: Connection, mentions: Mentions, remove_suppression: bool) -> int:
    """Erases from suppressions, waiting events, audit entries and errors; counts suppressions."""
    change = queries.delete_suppressions if remove_suppression else queries.strip_suppressions
    count = change(conn, mentions.keys)
    queries.delete_waiting_reports(conn, mentions.search_terms, mentions.found_in)
    queries.blank_elsewhere(conn, mentions.search_terms, mentions.blank)
    return count


def _next_check(conn: Connection, email_ids: Sequence[str]) -> int:
    due = lookup.next_attempts(conn, email_ids).values()
    soonest = min(due) if len(due) == len(email_ids) else now(conn)
    if soonest <= now(conn) and due:
        # Overdue mail is waiting for a provider, perhaps for days.
        return now(conn) + MINUTE
    # Check at least hourly, since scheduled mail may be canceled before it is due.
    return min(max(soonest, now(conn)) + _CHECK_AGAIN_AFTER, now(conn) + HOUR)


def _clear_payload(job: Job, conn: Connection) -> Done:
    editing.save_payload(conn, job.id, {})
    return Done()
