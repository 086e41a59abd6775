"""One attempt: offers the message to each eligible provider at most once, in order."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass

from mailsvc.delivery.content import Content
from mailsvc.delivery.outcome import Report
from mailsvc.delivery.wire import Wire, Wiring, is_large
from mailsvc.model.budget import ByteBudget
from mailsvc.model.clock import Clock
from mailsvc.providers.calling import Handover, StopSendingError
from mailsvc.providers.contract import Outgoing, Provider
from mailsvc.providers.roster import Roster, Route
from mailsvc.providers.station import Station, Ticket
from mailsvc.queue.handler import Dead, Outcome
from mailsvc.store.emails import Email, Recipient
from mailsvc.store.jobs import Job

#: Of large messages being sent at once. Each takes about four times its size in memory.
_BYTES_IN_HAND = 64 * 1024 * 1024


@dataclass(slots=True)
class Work:
    """An attempt that has been counted and has its first provider's ticket."""

    email: Email
    recipients: list[Recipient]
    ticket: Ticket
    #: None for a large message, which is read when its turn comes.
    packed: bytes | None


class _WithinLease(Handover):
    def __init__(self, job: Job, clock: Clock) -> None:
        super().__init__()
        self._job = job
        self._clock = clock

    def check(self) -> None:
        if self._clock.monotonic() >= self._job.deadline:
            raise StopSendingError


class Courier:
    def __init__(self, roster: Roster, wiring: Wiring, clock: Clock) -> None:
        self._roster = roster
        self._wiring = wiring
        self._clock = clock
        self._budget = ByteBudget(_BYTES_IN_HAND)
        #: What is known of the attempts that a shutdown stopped, by their job's id and token.
        self.cut_short: dict[tuple[int, int], Report] = {}

    async def attempt(self, job: Job, work: Work) -> Outcome:
        # A ticket is kept while failing over, so that waiting attempts can't pile up unbounded.
        with ExitStack() as tickets:
            tickets.callback(work.ticket.release)
            if not is_large(work.email):
                return await self._attempt(job, work, tickets)
            async with self._budget.holding(work.email.size):
                return await self._attempt(job, work, tickets)

    async def outgoing(
        self,
        email: Email,
        content: Content,
        wire: Wire,
        recipients: tuple[str, ...],
        provider: Provider,
        handover: Handover,
    ) -> Outgoing:
        message = wire.message
        if wire.is_relayed and provider.reads_message:
            message = await self._wiring.message(email, content)
        return Outgoing(
            id=email.id,
            sender=email.sender,
            recipients=recipients,
            message=message,
            data=wire.data,
            ascii_data=wire.ascii_data,
            handing_over=handover,
            check_lease=handover.check,
        )

    async def _attempt(self, job: Job, work: Work, tickets: ExitStack) -> Outcome:
        email = work.email
        try:
            content = await self._wiring.content(email, work.packed)
        except ValueError as error:
            return Dead(f"its content cannot be read: {error}")
        if content is None:
            return Dead("its content has been erased")
        wire = await self._wiring.wire(email, content)
        report = Report(email, work.recipients, signature=wire.signature)
        ticket: Ticket | None = work.ticket
        asked = {work.ticket.station}
        while ticket:
            handover = _WithinLease(job, self._clock)
            addresses = report.to_offer()
            mail = await self.outgoing(email, content, wire, addresses, ticket.provider, handover)
            try:
                results = await ticket.offer(mail, handover)
            except StopSendingError:
                report.interruption = "the lease ran out before the message was handed over"
                report.hope_elsewhere = True
                break
            except asyncio.CancelledError:
                report.interruption = "the service stopped during the attempt"
                report.hope_elsewhere, report.unconfirmed = True, handover.happened
                self.cut_short[job.id, job.token] = report
                raise
            report.add(ticket.station.name, results, probe_at=ticket.probe_at)
            ticket = await self._fail_over(job, report, asked) if report.to_offer() else None
            if ticket:
                tickets.callback(ticket.release)
        return report.outcome(self._clock.now())

    async def _fail_over(self, job: Job, report: Report, asked: set[Station]) -> Ticket | None:
        is_later = False
        for station in self._roster.eligible(Route.of_lane(job.lane)):
            if station in asked:
                is_later = True
                continue
            # An earlier one was passed over by the claim. Waiting only forwards can't deadlock.
            if is_later:
                asked.add(station)
                if ticket := await self._roster.wait_for(station, job.priority):
                    return ticket
            report.hope_elsewhere = True
        return None
