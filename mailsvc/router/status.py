"""A delivery's states, the moves allowed between them, and the function that makes a move.

    waiting <--> queued --> sent --(its email bounces)--> failed --(replay)--> queued or waiting
    waiting or queued --> sent, failed, skipped, canceled or suppressed

A delivery gets its first status in `insert_deliveries`, and every later one in `change_status`.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Update, bindparam, insert, select, text, update

from mailsvc.store.tables.notifications import DELAYED, UNFINISHED, deliveries, notifications
from mailsvc.store.tables.recipients import recipients


class DeliveryStatus(StrEnum):
    """As stored. Callers also see `sending`, which is read from the email."""

    SKIPPED = "skipped"
    #: Waiting for its step to come due, a digest window to close, or quiet hours to end.
    WAITING = "waiting"
    QUEUED = "queued"
    SENT = "sent"
    FAILED = "failed"
    CANCELED = "canceled"
    SUPPRESSED = "suppressed"


#: What each status may become. Unfinished work keeps its status when only its plan changes.
MOVES: Mapping[DeliveryStatus, frozenset[DeliveryStatus]] = {
    DeliveryStatus.WAITING: frozenset(DeliveryStatus),
    DeliveryStatus.QUEUED: frozenset(DeliveryStatus),
    DeliveryStatus.SENT: frozenset({DeliveryStatus.FAILED}),
    DeliveryStatus.FAILED: frozenset({DeliveryStatus.QUEUED, DeliveryStatus.WAITING}),
    DeliveryStatus.SUPPRESSED: frozenset({DeliveryStatus.QUEUED}),
}


def change_status(
    conn: Connection, chosen: Update, status: DeliveryStatus, rows: Sequence[Mapping[str, Any]]
) -> int:
    """The only function that changes a delivery's status.

    `chosen` is an UPDATE that selects deliveries. Each row holds its parameters and the other
    columns to set, the same in every row. A delivery that `MOVES` does not allow to become `status`
    is left alone, since another process may have ended it. Returns the number changed, which is
    reliable only for a single row.
    """
    return conn.execute(_guarded(chosen, status), rows).rowcount if rows else 0


def insert_deliveries(conn: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        conn.execute(_INSERT_DELIVERY, rows)


_INSERT_DELIVERY = insert(deliveries)
_OF_EMAIL = update(deliveries).where(deliveries.c.email_id == bindparam("email"))
_OF_EMAIL_IF_SAME_RECIPIENT = _OF_EMAIL.where(
    select(recipients.c.id)
    .where(
        recipients.c.id == deliveries.c.recipient_id,
        recipients.c.created_at <= bindparam("made_at"),
    )
    .exists()
)
_WAITING_IN_DIGEST = (deliveries.c.status == "waiting", deliveries.c.decision == "digest")
_DIGEST_ITEMS_BY_ID = update(deliveries).where(
    deliveries.c.id.in_(bindparam("ids", expanding=True)), *_WAITING_IN_DIGEST
)
_BY_ID = update(deliveries).where(deliveries.c.id == bindparam("delivery"))
_OF_NOTIFICATION = update(deliveries).where(
    deliveries.c.notification_id == bindparam("notification")
)
_DELAYED = _OF_NOTIFICATION.where(text(DELAYED))
_FAILED_WHILE_DELAYED = _OF_NOTIFICATION.where(
    deliveries.c.status == "failed",
    deliveries.c.decision.in_(("delay", "skip")),
    deliveries.c.bundle_id.is_(None),
    deliveries.c.email_id.is_(None),
)
_BATCHED_FOR_RECIPIENT = update(deliveries).where(
    deliveries.c.recipient_id == bindparam("recipient"), deliveries.c.email_id.is_(None)
)


def update_each(conn: Connection, changes: Mapping[int, Mapping[str, Any]]) -> None:
    """Updates deliveries by id. Each change sets the same columns, one of which is `status`."""
    by_status: dict[str, list[dict[str, Any]]] = {}
    for id, columns in changes.items():
        row = {"delivery": id, **columns}
        by_status.setdefault(row.pop("status"), []).append(row)
    for status, rows in by_status.items():
        change_status(conn, _BY_ID, DeliveryStatus(status), rows)


def fail_delayed(conn: Connection, notification_id: str, error: str) -> None:
    row = {"notification": notification_id, "error": error}
    change_status(conn, _DELAYED, DeliveryStatus.FAILED, [row])


def delay_again(conn: Connection, notification_id: str) -> None:
    """Undoes `fail_delayed`."""
    row = {"notification": notification_id, "error": None}
    change_status(conn, _FAILED_WHILE_DELAYED, DeliveryStatus.WAITING, [row])


def update_by_email(
    conn: Connection, status: DeliveryStatus, rows: Sequence[Mapping[str, Any]]
) -> None:
    """Updates the deliveries that emails carry. Each row has an `email` id and columns to set."""
    change_status(conn, _OF_EMAIL, status, rows)


def move_from_email_to_batch(
    conn: Connection, status: DeliveryStatus, bundle_id: str, made_at: int, row: Mapping[str, Any]
) -> bool:
    """Moves an email's deliveries to a batch, and says whether there were any.

    Nothing is moved if the recipient's id was reused after `made_at`, when the email was made.
    """
    moved = {**row, "made_at": made_at, "bundle_id": bundle_id, "email_id": None, "error": None}
    return bool(change_status(conn, _OF_EMAIL_IF_SAME_RECIPIENT, status, [moved]))


def cancel_for_erased_emails(conn: Connection, email_ids: Collection[str]) -> None:
    """Cancels their deliveries, and clears their errors, which may name the erased address."""
    if email_ids:
        rows = [{"email": id, "deliver_at": None} for id in email_ids]
        update_by_email(conn, DeliveryStatus.CANCELED, rows)
        conn.execute(_OF_EMAIL, [{"email": id, "error": None} for id in email_ids])


def cancel_digest_items_in_session(conn: Connection, session_db_id: int, limit: int) -> int:
    """Cancels a session's deliveries that are waiting in digests. Returns how many."""
    in_session = select(notifications.c.id).where(notifications.c.session_db_id == session_db_id)
    query = select(deliveries.c.id).where(
        deliveries.c.notification_id.in_(in_session), text(UNFINISHED), *_WAITING_IN_DIGEST
    )
    ids = conn.scalars(query.limit(limit)).all()
    if not ids:
        return 0
    row = {"ids": ids, "bundle_id": None, "deliver_at": None}
    return change_status(conn, _DIGEST_ITEMS_BY_ID, DeliveryStatus.CANCELED, [row])


def cancel_delayed_in_session(conn: Connection, session_db_id: int, limit: int) -> list[str]:
    """Cancels a session's steps that are not due yet. Returns the notification of each."""
    in_session = select(notifications.c.id).where(notifications.c.session_db_id == session_db_id)
    query = select(deliveries.c.id, deliveries.c.notification_id).where(
        deliveries.c.notification_id.in_(in_session), text(DELAYED)
    )
    found = conn.execute(query.limit(limit).with_for_update()).all()
    rows = [{"delivery": id, "deliver_at": None} for id, _ in found]
    change_status(conn, _BY_ID, DeliveryStatus.CANCELED, rows)
    return [notification_id for _, notification_id in found]


def skipped_columns(reason: str) -> dict[str, Any]:
    """The columns, apart from `status`, that end a delivery unsent and take it out of its batch."""
    cleared = dict.fromkeys(("bundle_id", "deliver_at", "error"))
    return {"decision": "skip", "reason": reason, **cleared}


def skip_unsent(conn: Connection, recipient_id: str, reason: str) -> None:
    """Skips all of a recipient's unfinished deliveries, except those that an email carries."""
    row = {"recipient": recipient_id, **skipped_columns(reason)}
    change_status(conn, _BATCHED_FOR_RECIPIENT, DeliveryStatus.SKIPPED, [row])


@lru_cache(maxsize=128)
def _guarded(chosen: Update, status: DeliveryStatus) -> Update:
    sources = (f"status || '' = '{before}'" for before, after in MOVES.items() if status in after)
    # The `|| ''` keeps the query planner on the index that `chosen` was written for.
    return chosen.where(text(f"({' OR '.join(sources)})")).values(status=status.value)
