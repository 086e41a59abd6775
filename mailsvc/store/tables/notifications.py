"""Notifications, what was decided for each recipient, and where they wait or end up."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Integer, text

from mailsvc.store.tables.base import CLUSTERED, KEY, SERIAL, Model, column, index, one_of, table_of

ROUTING = "status = 'routing'"
UNFINISHED = "(status = 'waiting' OR status = 'queued')"
OF_A_TENANT = "tenant <> ''"
#: A step that has not come due, and so is in no batch or email yet.
DELAYED = "status = 'waiting' AND bundle_id IS NULL AND email_id IS NULL"


def _notification_id(*, primary_key: bool = False) -> Any:
    return column(
        KEY, primary_key=primary_key, foreign_key="mailsvc_notifications.id", ondelete="CASCADE"
    )


def _tenant(*, primary_key: bool = False) -> Any:
    """Empty for none, and not null, since it is part of unique keys."""
    return column(KEY, server_default="", primary_key=primary_key)


def _recipient_id() -> Any:
    return column(KEY, primary_key=True, foreign_key="mailsvc_recipients.id", ondelete="CASCADE")


class NotificationRow(Model, table=True):
    __tablename__ = "mailsvc_notifications"
    __table_args__ = (
        one_of("notifications_status", ("routing", "routed", "failed", "canceled")),
        index("notifications_routing", "id", where=ROUTING),
        index("notifications_by_topic", "topic", "id"),
        index("notifications_by_owner", "owner", "id", where="owner IS NOT NULL"),
        index("notifications_by_tenant", "tenant", "id", where=OF_A_TENANT),
        index("notifications_by_session", "session_db_id", "id", where="session_db_id IS NOT NULL"),
        index("notifications_by_cancel_key", "cancel_key", "id", where="cancel_key IS NOT NULL"),
    )

    id: str = column(KEY, primary_key=True)
    #: The API key that sent it.
    owner: str | None = column(KEY)
    status: str = column()
    #: The id of the last recipient routed so far. Recipients are routed in order of id.
    routed_to: str = column(KEY)
    error: str | None = column()
    created_at: int = column(BigInteger)
    topic: str = column(KEY)
    severity: str = column()
    dedup_key: str | None = column()
    dedup_for: int = column(BigInteger)
    session_id: str | None = column()
    session_db_id: int | None = column(BigInteger)
    #: This and the next four are JSON lists of names.
    channels: str = column()
    recipients: str = column()
    groups: str = column()
    unknown_recipients: str = column()
    unknown_groups: str = column()
    #: JSON: by recipient and channel, why an address that came with it was refused.
    bad_addresses: str = column()
    title: str = column()
    body: str | None = column()
    url: str | None = column()
    #: JSON.
    data: str = column()
    #: JSON: the topic's steps when it was accepted. Null if its `channels` all go at once.
    steps: str | None = column()
    #: Null leaves it to the severity, and for an email to its template.
    priority: str | None = column()
    #: Whether every recipient is in its audience.
    to_all: bool | None = column(Boolean)
    #: Set only if that was in the future.
    scheduled_at: int | None = column(BigInteger)
    cancel_key: str | None = column(KEY)
    #: JSON: the recipients for whom it was canceled before routing reached them.
    canceled_for: str | None = column()
    #: JSON.
    tags: str | None = column()
    tenant: str = _tenant()


class DeliveryRow(Model, table=True):
    """One notification, for one recipient, in one step."""

    __tablename__ = "mailsvc_deliveries"
    __table_args__ = (
        one_of("deliveries_decision", ("send", "digest", "defer", "skip", "delay"), of="decision"),
        one_of(
            "deliveries_status",
            ("skipped", "waiting", "queued", "sent", "failed", "canceled", "suppressed"),
        ),
        index("deliveries_once", "recipient_id", "notification_id", "channel", "step", unique=True),
        index("deliveries_delayed", "notification_id", "due_at", "id", where=DELAYED),
        index("deliveries_by_notification", "notification_id", "id"),
        index("deliveries_unfinished", "notification_id", where=UNFINISHED),
        index("deliveries_waiting", "recipient_id", "id", where=UNFINISHED),
        index("deliveries_by_bundle", "bundle_id", where="bundle_id IS NOT NULL"),
        index("deliveries_by_email", "email_id", where="email_id IS NOT NULL"),
        # Ids must only grow: a closing digest window recognises late items by their higher ids.
        {"sqlite_autoincrement": True},
    )

    id: int = column(SERIAL, primary_key=True)
    notification_id: str = _notification_id()
    #: Not a foreign key: an unknown recipient has deliveries too, which say so.
    recipient_id: str = column(KEY)
    channel: str = column(KEY)
    #: Topic and severity are copied from the notification, so that replanning need not read it.
    topic: str = column(KEY)
    severity: str = column()
    decision: str = column()
    reason: str = column()
    deliver_at: int | None = column(BigInteger)
    status: str = column()
    error: str | None = column()
    #: Set while it waits. Deliveries with the same bundle id are sent together, by one job.
    bundle_id: str | None = column(KEY)
    email_id: str | None = column(KEY)
    #: Its place in the notification's `steps`. It is 0 if there are none.
    step: int = column(Integer, server_default=text("0"))
    #: When its step is due. Null if the notification has neither steps nor a schedule.
    due_at: int | None = column(BigInteger)
    #: Set if it was canceled during an attempt, so that there is no other.
    cancel_asked: bool | None = column(Boolean)
    #: `counted` once a limit has let it through, and `overflow` in the digest of what was over.
    limit_mark: str | None = column()
    #: Copied from the notification, as the topic is.
    tenant: str = _tenant()


class WindowRow(Model, table=True):
    """An open digest window: a bundle that still takes deliveries. Closing it deletes this row."""

    __tablename__ = "mailsvc_digest_windows"
    __table_args__ = (
        index(
            "digest_windows_one", "recipient_id", "channel", "tenant", "schedule_key", unique=True
        ),
    )

    bundle_id: str = column(KEY, primary_key=True)
    recipient_id: str = column(KEY)
    channel: str = column(KEY)
    schedule_key: str = column(KEY)
    #: JSON, as the API has it.
    schedule: str = column()
    closes_at: int = column(BigInteger)
    tenant: str = _tenant()


class InboxRow(Model, table=True):
    __tablename__ = "mailsvc_inbox"
    __table_args__ = (
        index("inbox_by_notification", "notification_id"),
        index("inbox_unread", "recipient_id", where="read_at IS NULL"),
        index("inbox_in_order", "recipient_id", "position", where="position IS NOT NULL"),
        index("inbox_late", "recipient_id", "late_key", where="late_key IS NOT NULL"),
        CLUSTERED,
    )

    recipient_id: str = _recipient_id()
    notification_id: str = _notification_id(primary_key=True)
    read_at: int | None = column(BigInteger)
    archived_at: int | None = column(BigInteger)
    #: Grows in the order in which one recipient's items were committed, so a stream can resume.
    #: Null for items added before streams existed.
    position: int | None = column(BigInteger)
    #: For a scheduled or delayed item: sorts among notifications' ids by when it was added.
    late_key: str | None = column(KEY)
    #: What its step's template made, in place of the notification's own.
    title: str | None = column()
    body: str | None = column()
    tenant: str = _tenant()


class DedupRow(Model, table=True):
    """Records that a `dedup_key` was sent to a recipient, and with what severity."""

    __tablename__ = "mailsvc_dedup_keys"
    __table_args__ = (index("dedup_keys_expiring", "expires_at"), CLUSTERED)

    recipient_id: str = _recipient_id()
    key: str = column(KEY, primary_key=True)
    severity: str = column()
    expires_at: int = column(BigInteger)
    #: The last to use the key. If it ends with nothing sent, it does not hold the key.
    notification_id: str | None = column(KEY)


class LimitPeriodRow(Model, table=True):
    """How many limited messages a recipient has had on a channel, in the latest period."""

    __tablename__ = "mailsvc_limit_periods"
    __table_args__ = (index("limit_periods_ending", "ends_at"), CLUSTERED)

    recipient_id: str = _recipient_id()
    channel: str = column(KEY, primary_key=True)
    tenant: str = _tenant(primary_key=True)
    #: In milliseconds.
    length: int = column(BigInteger, primary_key=True)
    ends_at: int = column(BigInteger)
    sent: int = column(BigInteger)


notifications = table_of(NotificationRow)
deliveries = table_of(DeliveryRow)
windows = table_of(WindowRow)
inbox = table_of(InboxRow)
dedup_keys = table_of(DedupRow)
limit_periods = table_of(LimitPeriodRow)
