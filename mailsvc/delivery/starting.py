"""What happens in a claim's transaction: the gate, suppression, a ticket, and the count."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.delivery.attempt import Work
from mailsvc.delivery.screen import Screen, screened
from mailsvc.delivery.status import Lifecycle, closing, ended, save_changed
from mailsvc.delivery.wire import is_large
from mailsvc.model.emails import RecipientStatus, Status
from mailsvc.providers.roster import Roster, Route
from mailsvc.queue.handler import Dead, Done, Outcome, Wait
from mailsvc.store import contents, emails
from mailsvc.store.emails import Email, Recipient
from mailsvc.store.jobs import Job
from mailsvc.store.transaction import now


@dataclass(frozen=True, slots=True)
class Withdraw:
    """The gate's answer for mail that must not go at all. It ends `canceled`."""

    reason: str


#: Asked about the emails that have a `gate`, before each attempt. It answers, by email id, only
#: for those that may not go now.
Gate: TypeAlias = Callable[[Connection, Sequence[Email]], Mapping[str, Wait | Withdraw]]


class Starter:
    def __init__(self, roster: Roster, screen: Screen, lifecycle: Lifecycle) -> None:
        self.gate: Gate | None = None
        self._roster = roster
        self._screen = screen
        self._lifecycle = lifecycle

    def start(self, conn: Connection, jobs: Sequence[Job]) -> list[Work | Outcome]:
        """The jobs are of one lane and priority, and each holds an email's id."""
        found = emails.load_emails(conn, [job.email_id for job in jobs if job.email_id])
        queued = [email for email in found.values() if email.status == Status.QUEUED]
        recipients = emails.load_recipients(conn, [email.id for email in queued])
        started: dict[str, Work | Outcome] = {}
        changes = self._hold_back(conn, queued, recipients, started)
        going = [e for job in jobs if (e := found.get(job.email_id or "")) and e.id in recipients]
        going = [email for email in going if email.id not in started]
        route, priority = Route.of_lane(jobs[0].lane), jobs[0].priority
        tickets = self._roster.take(conn, route, priority, len(going)) if going else []
        packed = contents.load_contents(conn, [e.id for e in going if not is_large(e)])
        sending = []
        for email, ticket in zip(going, tickets, strict=False):
            counted = replace(
                email,
                status=Status.SENDING.value,
                attempt_count=email.attempt_count + 1,
                provider=ticket.station.name,
            )
            sending.append(counted)
            changes.append((email, counted))
            started[email.id] = Work(counted, recipients[email.id], ticket, packed.get(email.id))
        self._lifecycle.change(conn, changes)
        emails.open_attempts(conn, sending)
        return [
            started.get(job.email_id or "")
            or _without_attempt(found.get(job.email_id or ""), now(conn))
            for job in jobs
        ]

    def _hold_back(
        self,
        conn: Connection,
        queued: list[Email],
        recipients: dict[str, list[Recipient]],
        started: dict[str, Work | Outcome],
    ) -> list[tuple[Email, Email]]:
        """Takes out those that the gate stops or that have nobody left to go to."""
        gated = [email for email in queued if email.gate]
        answers = self.gate(conn, gated) if gated and self.gate else {}
        barred = self._screen.barred(conn, (r for group in recipients.values() for r in group))
        changes = []
        for email in queued:
            answer, before = answers.get(email.id), recipients[email.id]
            if answer is None and email.scheduled_at and email.scheduled_at > now(conn):
                # It came due, and then the clock was set back.
                answer = Wait(email.scheduled_at)
            if isinstance(answer, Wait):
                started[email.id] = answer
                continue
            after = screened(before, barred)
            if answer:
                after = closing(after, RecipientStatus.CANCELED, answer.reason)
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


def _without_attempt(email: Email | None, instant: int) -> Outcome:
    if email is None:
        return Dead("the job's email does not exist")
    # One left `sending` has its attempt closed when this outcome is recorded.
    return Wait(instant) if email.status in (Status.QUEUED, Status.SENDING) else Done()
