"""The three accounts that the checker compares: the clients', the server's and the database's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, func, select, text

from mailsvc.store.tables.emails import attempts, email_events, email_recipients, emails
from mailsvc.store.tables.notifications import deliveries
from mailsvc.store.tables.queue import jobs

#: The emails an hour that the limited topic allows each recipient.
LIMIT = 2
_OPEN = text("status <> 'processed'")


@dataclass(frozen=True, slots=True)
class Offer:
    """A recipient that the server refused, or a whole message that it was given."""

    #: The server's reply, even if the connection was dropped before it was sent.
    reply: str
    #: None where it got no further than the recipient.
    message_id: str | None = None
    digest: bytes = b""
    #: The notes (see `Ledger.notes`) of the notifications that it lists.
    notes: frozenset[str] = frozenset()

    @property
    def arrived(self) -> bool:
        return self.reply.startswith("2")


@dataclass(slots=True)
class Ledger:
    """What the clients were told had been accepted."""

    #: Each email has a recipient of its own. By that address, every id it was answered with.
    emails: dict[str, set[str]] = field(default_factory=dict)
    #: Each notification's address, by its note: the unique text in its title and body.
    notes: dict[str, str] = field(default_factory=dict)
    #: The notifications that were canceled. True if it was answered that none was being sent.
    canceled: dict[str, bool] = field(default_factory=dict)
    #: By address, what the vendor reported of its email.
    events: dict[str, str] = field(default_factory=dict)
    retries: int = 0
    #: Answers that no fault explains, such as a 500.
    unexpected_answers: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    address: str
    message_id: str
    status: str
    attempt_count: int
    error: str | None = None
    #: Each attempt's outcome, in order.
    outcomes: tuple[str, ...] = ()
    #: The deliveries and bounces on its timeline.
    feedback: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class OpenJob:
    id: int
    kind: str
    status: str
    email_id: str | None
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    ledger: Ledger
    #: By recipient.
    offers: Mapping[str, Sequence[Offer]]
    rows: Sequence[Row]
    open_jobs: Sequence[OpenJob]
    faults: int
    crashes: Sequence[str] = ()
    #: By recipient, the emails of the limited topic that were made while its limit held.
    limited: Mapping[str, int] = field(default_factory=dict)


def count_unfinished(conn: Connection) -> int:
    def count(status: str) -> int:
        query = select(func.count()).select_from(jobs).where(text(f"status = '{status}'"))
        return conn.execute(query).scalar_one()

    return count("pending") + count("processing")


def count_limited(conn: Connection) -> dict[str, int]:
    emailed = (deliveries.c.topic == "limited", deliveries.c.email_id.is_not(None))
    query = select(deliveries.c.recipient_id, func.count()).where(*emailed)
    return dict(conn.execute(query.group_by(deliveries.c.recipient_id)).all())


def read_rows(conn: Connection) -> list[Row]:
    outcomes = defaultdict(list)
    timeline = select(attempts.c.email_id, attempts.c.outcome).order_by(*attempts.primary_key)
    for id, outcome in conn.execute(timeline):
        outcomes[id].append(outcome)
    feedback = defaultdict(list)
    reported = email_events.c.type.in_(("delivered", "bounced"))
    for id, type in conn.execute(select(*email_events.c["email_id", "type"]).where(reported)):
        feedback[id].append(type)
    to = dict(conn.execute(select(email_recipients.c.email_id, email_recipients.c.address)).all())
    query = select(*emails.c["id", "message_id", "status", "attempt_count", "error"])
    return [
        Row(
            id,
            to.get(id, ""),
            message_id,
            status,
            count,
            error,
            tuple(outcomes[id]),
            (*feedback[id],),
        )
        for id, message_id, status, count, error in conn.execute(query)
    ]


def read_open_jobs(conn: Connection) -> list[OpenJob]:
    query = select(*jobs.c["id", "kind", "status", "email_id", "error"]).where(_OPEN)
    return [OpenJob(*row) for row in conn.execute(query)]
