"""One attempt to deliver an email, in three steps.

It begins in the claim's transaction, runs by offering the message to each eligible provider at
most once (in groups, if it has too many recipients), and is recorded on the email's own row in the
transaction that frees the job.
"""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery import contents, queries
from mailsvc.delivery.message_builder import MessageBuilder, is_large
from mailsvc.delivery.outcome import CONSEQUENCES, AttemptReport
from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.delivery.status import Lifecycle, end_pending, ended, save_changed
from mailsvc.delivery.suppressions import RecipientScreen, screened, suppress
from mailsvc.delivery.tenant_rates import TenantRates
from mailsvc.model.budgets import ByteBudget
from mailsvc.model.clock import Clock
from mailsvc.model.emails import UNFINISHED, RecipientStatus, Status
from mailsvc.model.logs import log
from mailsvc.providers.active import ActiveProvider, Permit
from mailsvc.providers.calling import Handover, StopSendingError
from mailsvc.providers.contract import Fault, Outgoing, Result
from mailsvc.providers.selector import HELD_LANES, ProviderSelector, Route
from mailsvc.providers.suspicion import Diagnosis, Offered
from mailsvc.queue.handler import Dead, Done, Outcome, Wait
from mailsvc.queue.queries.jobs import Job
from mailsvc.store.transaction import DAMAGED, after_commit, now

#: The total size of the large messages being sent at once. Each takes about four times its
#: size in memory.
_MAX_BYTES_IN_FLIGHT = 64 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Withdraw:
    """The gate's answer for mail that must not go at all. It ends `canceled`."""

    reason: str


#: Asked about the emails that have a `gate`, before each attempt. It answers, by email id, only
#: for those that may not go now.
Gate: TypeAlias = Callable[[Connection, Sequence[Email]], Mapping[str, Wait | Withdraw]]
#: Told of the emails, by id, that are about to be sent again after an unconfirmed attempt.
BeforeRepeat: TypeAlias = Callable[[Connection, Sequence[str]], None]


@dataclass(slots=True)
class Attempt:
    """An attempt that has been counted, with the permit to use its first provider."""

    email: Email
    recipients: list[EnvelopeRecipient]
    permit: Permit
    #: None for a large message, which is read when its turn comes.
    packed: bytes | None


class AttemptStarter:
    def __init__(
        self,
        selector: ProviderSelector,
        screen: RecipientScreen,
        lifecycle: Lifecycle,
        gate: Gate,
        before_repeat: BeforeRepeat,
        tenant_rates: TenantRates,
    ) -> None:
        self._tenant_rates = tenant_rates
        self._before_repeat = before_repeat
        self._gate = gate
        self._selector = selector
        self._screen = screen
        self._lifecycle = lifecycle

    def start(self, conn: Connection, jobs: Sequence[Job]) -> list[Attempt | Outcome]:
        """The jobs are of one lane and priority, and each holds an email's id."""
        found = queries.load_emails(conn, [job.email_id for job in jobs if job.email_id])
        if in_doubt := [email.id for email in found.values() if email.unconfirmed]:
            # Word may have come that the last attempt arrived.
            self._before_repeat(conn, in_doubt)
            found |= queries.load_emails(conn, in_doubt)
        queued = [email for email in found.values() if email.status == Status.QUEUED]
        recipients = queries.load_recipients(conn, [email.id for email in queued])
        started: dict[str, Attempt | Outcome] = {}
        changes = self._hold_back(conn, queued, recipients, started)
        going = [e for job in jobs if (e := found.get(job.email_id or "")) and e.id in recipients]
        going = [email for email in going if email.id not in started]
        if parked := self._tenant_rates.park_excess(conn, going, {j.email_id: j for j in jobs}):
            started |= parked
            going = [email for email in going if email.id not in parked]
        route, priority = Route.of_lane(jobs[0].lane), jobs[0].priority
        permits = self._selector.take(conn, route, priority, len(going)) if going else []
        packed = contents.load_contents(conn, [e.id for e in going if not is_large(e)])
        attempts = [
            Attempt(email, recipients[email.id], permit, packed.get(email.id))
            for email, permit in zip(going, permits, strict=False)
        ]
        begin_attempts(conn, self._lifecycle, attempts, changes)
        started |= {attempt.email.id: attempt for attempt in attempts}
        return [
            started.get(job.email_id or "")
            or _without_attempt(found.get(job.email_id or ""), now(conn))
            for job in jobs
        ]

    def _hold_back(
        self,
        conn: Connection,
        queued: list[Email],
        recipients: dict[str, list[EnvelopeRecipient]],
        started: dict[str, Attempt | Outcome],
    ) -> list[tuple[Email, Email]]:
        """Puts in `started` the outcome of each email that the gate or suppression stops."""
        gated = [email for email in queued if email.gate]
        answers = self._gate(conn, gated) if gated else {}
        blocked = self._screen.blocked(conn, (r for group in recipients.values() for r in group))
        changes = []
        for email in queued:
            answer, before = answers.get(email.id), recipients[email.id]
            if answer is None and email.scheduled_at and email.scheduled_at > now(conn):
                # It came due, and then the clock was set back.
                answer = Wait(email.scheduled_at)
            if isinstance(answer, Wait):
                started[email.id] = answer
                continue
            after = screened(before, blocked)
            if answer:
                after = end_pending(after, RecipientStatus.CANCELED, answer.reason)
            if after is not before:
                save_changed(conn, before, after)
                recipients[email.id] = after
            if all(r.status != RecipientStatus.PENDING for r in after):
                over = ended(email, after, now(conn), answer.reason if answer else None)
                changes.append((email, over))
                started[email.id] = (
                    Dead(over.error or "") if over.status == Status.FAILED else Done()
                )
        return changes


def begin_attempts(
    conn: Connection,
    lifecycle: Lifecycle,
    attempts: Sequence[Attempt],
    other_changes: Sequence[tuple[Email, Email]] = (),
) -> None:
    """Counts each attempt and marks its email `sending`, before the network is touched."""
    changes = list(other_changes)
    for attempt in attempts:
        before = attempt.email
        attempt.email = replace(
            before,
            status=Status.SENDING.value,
            attempt_count=before.attempt_count + 1,
            provider=attempt.permit.active.name,
        )
        changes.append((before, attempt.email))
    lifecycle.change(conn, changes)
    queries.open_attempts(conn, [attempt.email for attempt in attempts])


def _without_attempt(email: Email | None, instant: int) -> Outcome:
    if email is None:
        return Dead("the job's email does not exist")
    # If it was left `sending`, recording this outcome closes its open attempt.
    return Wait(instant) if email.status in (Status.QUEUED, Status.SENDING) else Done()


class _WithinLease(Handover):
    def __init__(self, job: Job, clock: Clock) -> None:
        super().__init__()
        self._job = job
        self._clock = clock

    def check(self) -> None:
        if self._clock.monotonic() >= self._job.deadline:
            raise StopSendingError


class AttemptRunner:
    def __init__(self, selector: ProviderSelector, builder: MessageBuilder, clock: Clock) -> None:
        self._selector = selector
        self._builder = builder
        self._clock = clock
        self._budget = ByteBudget(_MAX_BYTES_IN_FLIGHT)
        #: The reports of attempts that a shutdown interrupted, by their job's id and token.
        self.cut_short: dict[tuple[int, int], AttemptReport] = {}

    async def run(self, attempt: Attempt, job: Job | None) -> Outcome:
        """The outcome's `detail` is an `AttemptReport`. A test mail has no job, and no failover."""
        # Permits are kept while failing over, which bounds the number of attempts that wait.
        with ExitStack() as permits:
            permits.callback(attempt.permit.release)
            if not is_large(attempt.email):
                return await self._offer_in_turn(attempt, job, permits)
            async with self._budget.holding(attempt.email.size):
                return await self._offer_in_turn(attempt, job, permits)

    async def _offer_in_turn(
        self, attempt: Attempt, job: Job | None, permits: ExitStack
    ) -> Outcome:
        email = attempt.email
        try:
            content = await self._builder.content(email, attempt.packed)
        except ValueError as error:
            return Dead(f"its content cannot be read: {error}")
        if content is None:
            return Dead("its content has been erased")
        signs = attempt.permit.spec.dkim
        built = await self._builder.build(email, content, sign=signs)
        report = AttemptReport(email, attempt.recipients, signature=built.signature)
        permit: Permit | None = attempt.permit
        asked = {attempt.permit.active}
        while permit:
            if permit.spec.dkim != signs:
                signs = permit.spec.dkim
                built = await self._builder.build(email, content, sign=signs)
            handover = _WithinLease(job, self._clock) if job else Handover()
            message = built.message
            if built.is_relayed and permit.provider.reads_message:
                message = await self._builder.message(email, content)
            mail = Outgoing(
                id=email.id,
                sender=email.sender,
                recipients=report.to_offer(),
                message=message,
                data=built.data,
                ascii_data=built.ascii_data,
                handing_over=handover,
                check_lease=handover.check,
            )
            results: dict[str, Result] = {}
            try:
                await _offer_in_groups(permit, mail, handover, results)
            except StopSendingError:
                report.interruption = "the lease ran out before the message was handed over"
                report.has_fallback = True
                break
            except asyncio.CancelledError:
                report.interruption = "the service stopped during the attempt"
                report.has_fallback = True
                report.unconfirmed |= handover.happened
                if job:
                    self.cut_short[job.id, job.token] = report
                raise
            finally:
                # Also when interrupted, so that the groups who have the mail don't get it again.
                if results:
                    self._note(report, job, permit, results)
                    if any(r.fault in (None, Fault.UNCONFIRMED) for r in results.values()):
                        report.signature = built.signature
            permit = (
                await self._fail_over(job, report, asked) if job and report.to_offer() else None
            )
            if permit:
                permits.callback(permit.release)
        return report.outcome(self._clock.now())

    def _note(
        self, report: AttemptReport, job: Job | None, permit: Permit, results: dict[str, Result]
    ) -> None:
        verdict, probe_at = None, permit.probe_at
        if job:
            is_held = job.lane.startswith(HELD_LANES)
            offered = Offered(report.email.id, job.id, is_held, report.is_at_fault)
            verdict = permit.judge(offered, results)
        if verdict and verdict.diagnosis in (Diagnosis.SUSPECTED, Diagnosis.HELD):
            probe_at = self._clock.now() + permit.active.suspicion.wait
        report.add(permit.active.name, results, probe_at=probe_at, verdict=verdict)

    async def _fail_over(
        self, job: Job, report: AttemptReport, asked: set[ActiveProvider]
    ) -> Permit | None:
        is_later = False
        for active in self._selector.eligible(Route.of_lane(job.lane)):
            if active in asked:
                is_later = True
                continue
            # Wait only for providers later in the order, so that two attempts never wait for
            # each other. An earlier one was unavailable at the claim.
            if is_later:
                asked.add(active)
                if permit := await self._selector.wait_for(active, job.priority):
                    return permit
            report.has_fallback = True
        return None


async def _offer_in_groups(
    permit: Permit, mail: Outgoing, handover: Handover, results: dict[str, Result]
) -> None:
    """Offers the mail to `max_recipients` at a time, and to fewer if the provider asks for that.

    It fills in `results` as it goes, so that they outlast an interruption.
    """
    waiting = mail.recipients
    size = permit.spec.max_recipients or len(waiting)
    while True:
        if mail.recipients != waiting[:size]:
            mail = dataclasses.replace(mail, recipients=waiting[:size])
        answers = await permit.offer(mail, handover)
        results |= answers
        group, waiting = waiting[:size], waiting[size:]
        excess = [to for to in group if answers[to].fault is Fault.TOO_MANY_RECIPIENTS]
        if excess and len(group) > 1:
            some_taken = any(answer.fault is None for answer in answers.values())
            size = len(group) - len(excess) if some_taken else (len(group) + 1) // 2
            waiting = (*excess, *waiting)
        elif waiting and all(map(_holds_for_all, answers.values())):
            results |= dict.fromkeys(waiting, answers[group[-1]])
            return
        if not waiting:
            return
        handover.happened = False


def _holds_for_all(result: Result) -> bool:
    """Whether the provider would refuse the other groups too. `UNSUPPORTED` may be one address."""
    return CONSEQUENCES[result.fault].fails_over and result.fault is not Fault.UNSUPPORTED


def reports_for(conn: Connection, ids: Sequence[str]) -> dict[str, AttemptReport]:
    """Blank reports for the unfinished emails, for outcomes that came from no attempt."""
    unfinished = [e for e in queries.load_emails(conn, ids).values() if e.status in UNFINISHED]
    recipients = queries.load_recipients(conn, [email.id for email in unfinished])
    return {email.id: AttemptReport(email, recipients[email.id]) for email in unfinished}


def record_attempts(
    conn: Connection, lifecycle: Lifecycle, results: Sequence[tuple[str | None, Outcome]]
) -> list[Outcome]:
    """Saves each (email id, outcome) on the email's row, its recipients and its attempt."""
    unreported = reports_for(conn, [id for id, outcome in results if id and not outcome.detail])
    changes, attempts, outcomes, further_ids = [], [], [], []
    changed_recipients: list[EnvelopeRecipient] = []
    for id, outcome in results:
        report: AttemptReport | None = outcome.detail or unreported.get(id or "")
        if report is not None:
            before, recipients = report.email, report.recipients_after()
            after, recipients = _after(report, recipients, outcome, now(conn))
            if before.status == Status.SENDING:
                attempts.append(_attempt_row(report, recipients, outcome, now(conn)))
                further_ids += _further_id_rows(report)
            if isinstance(outcome, Dead) and outcome.error == DAMAGED:
                # Skips erasing sensitive content, since a damaged row can't be deleted.
                after = replace(after, sensitive=False)
            if after != before:
                changes.append((before, after))
            pairs = zip(report.recipients, recipients, strict=True)
            changed_recipients += [new for old, new in pairs if new != old]
            # A test mail may have used unsaved settings, so its refusals suppress nobody.
            for address, reply in () if before.is_test else report.dead_mailboxes():
                suppress(conn, address, "bounce", reply, before.id)
            if after.status == Status.SENT:
                outcome = Done()
        outcomes.append(outcome)
    queries.save_recipients(conn, changed_recipients)
    queries.close_attempts(conn, attempts)
    queries.insert_further_ids(conn, further_ids)
    lifecycle.change(conn, changes)
    after_commit(conn, partial(_log, [after for _, after in changes]))
    return outcomes


def _after(
    report: AttemptReport, recipients: list[EnvelopeRecipient], outcome: Outcome, instant: int
) -> tuple[Email, list[EnvelopeRecipient]]:
    email = report.email
    if report.unconfirmed:
        email = replace(email, unconfirmed=email.unconfirmed + 1)
    if len(report.tries) > 1:
        email = replace(email, provider=report.tries[-1][0])
    if isinstance(outcome, Dead):
        # Use the servers' replies as the error, unless it expired or was unconfirmed three times.
        why = None if report.results and not report.unconfirmed else outcome.error
        recipients = end_pending(recipients, RecipientStatus.FAILED, why)
        return ended(email, recipients, instant, why), recipients
    if isinstance(outcome, Done):
        return ended(email, recipients, instant), recipients
    if email.status == Status.SENDING:
        delayed = {"last_event": "delivery_delayed", "error": outcome.error}
        email = replace(email, status=Status.QUEUED.value, **delayed)
    return email, recipients


def _attempt_row(
    report: AttemptReport, recipients: list[EnvelopeRecipient], outcome: Outcome, instant: int
) -> dict[str, Any]:
    no_reply = (report.email.provider or "", getattr(outcome, "error", ""))
    *earlier, (provider, reply) = report.tries or [no_reply]
    main_id = report.main_id()
    return {
        "email": report.email.id,
        "attempt": report.email.attempt_count,
        "provider": provider,
        "finished_at": instant,
        "outcome": report.attempt_outcome(recipients),
        "reply": reply,
        "failed_over": msgspec.json.encode(earlier).decode() if earlier else None,
        "signature": report.signature,
        "provider_message_id": main_id[1] if main_id else None,
    }


def _further_id_rows(report: AttemptReport) -> list[dict[str, Any]]:
    attempt = {"email_id": report.email.id, "number": report.email.attempt_count}
    main_id = report.main_id()
    return [
        {**attempt, "provider": provider, "provider_message_id": id}
        for provider, id in report.ids
        if (provider, id) != main_id
    ]


def _log(changed: list[Email]) -> None:
    for email in changed:
        log(
            logging.INFO if email.status == Status.SENT else logging.WARNING,
            f"email {'deferred' if email.status == Status.QUEUED else email.status}",
            email_id=email.id,
            attempt=email.attempt_count,
            provider=email.provider,
            error=email.error,
        )
