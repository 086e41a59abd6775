"""Providers' events: where they come from, and those that are waiting for their email."""

from sqlalchemy import BigInteger

from mailsvc.store.tables.base import CLUSTERED, KEY, Model, column, index, table_of


class EventSourceRow(Model, table=True):
    """It outlives its provider, so that an old events URL stays dead and a counter never falls."""

    __tablename__ = "mailsvc_event_sources"

    #: Empty for mailed bounces.
    provider: str = column(KEY, primary_key=True)
    #: Signed with the provider's name, it makes the URL's token. Null until the first rotation.
    salt: str | None = column()
    last_event_at: int | None = column(BigInteger)
    #: How many of its events were dropped because they matched no email.
    unmatched: int | None = column(BigInteger)


class WaitingReportRow(Model, table=True):
    """An event or a mailed bounce that may have come before its attempt was recorded."""

    __tablename__ = "mailsvc_waiting_reports"
    __table_args__ = (
        index("waiting_reports_due", "due_at"),
        index("waiting_reports_by_email", "email_id", where="email_id IS NOT NULL"),
    )

    #: Of `report`, so that one which comes again waits once.
    digest: str = column(KEY, primary_key=True)
    #: The email that was being sent, if the report named one.
    email_id: str | None = column(KEY)
    created_at: int = column(BigInteger)
    due_at: int = column(BigInteger)
    #: JSON.
    report: str = column()


class EventNonceRow(Model, table=True):
    """A one-time value that a vendor signed, and the body that it first came with."""

    __tablename__ = "mailsvc_event_nonces"
    __table_args__ = (index("event_nonces_by_age", "created_at"), CLUSTERED)

    #: Both are digests. Providers of one account share a signing key, so they share this table.
    nonce: str = column(KEY, primary_key=True)
    body: str = column()
    created_at: int = column(BigInteger)


event_sources = table_of(EventSourceRow)
waiting_reports = table_of(WaitingReportRow)
event_nonces = table_of(EventNonceRow)
