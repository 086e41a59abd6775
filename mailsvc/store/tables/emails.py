"""An email's one row, and the parts that are deleted with it."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Integer, LargeBinary

from mailsvc.model.emails import RecipientStatus, Status
from mailsvc.store.tables.base import CLUSTERED, KEY, SERIAL, Model, column, index, one_of, table_of

NOT_INDEXED = "NOT coalesce(is_indexed, false)"


def _email_id(*, primary_key: bool = True) -> Any:
    return column(KEY, primary_key=primary_key, foreign_key="mailsvc_emails.id", ondelete="CASCADE")


class EmailRow(Model, table=True):
    __tablename__ = "mailsvc_emails"
    __table_args__ = (
        one_of("emails_status", Status),
        index("emails_by_status", "status", "id"),
        index("emails_by_message_id", "message_id"),
        index("emails_by_owner", "owner", "id", where="owner IS NOT NULL"),
        index("emails_by_tenant", "tenant", "id", where="tenant IS NOT NULL"),
        index("emails_by_template", "template", "id", where="template IS NOT NULL"),
        index("emails_by_session", "session_db_id", "id", where="session_db_id IS NOT NULL"),
        index("emails_not_indexed", "id", where=NOT_INDEXED),
    )

    id: str = column(KEY, primary_key=True)
    #: The API key that sent it.
    owner: str | None = column(KEY)
    status: str = column()
    last_event: str = column()
    attempt_count: int = column(Integer)
    #: How many attempts got no final reply, since the email was accepted or replayed.
    unconfirmed: int = column(Integer)
    provider: str | None = column()
    error: str | None = column()
    finished_at: int | None = column(BigInteger)
    created_at: int = column(BigInteger)
    scheduled_at: int | None = column(BigInteger)
    expires_in: int = column(BigInteger)
    priority: int = column(Integer)
    session_db_id: int | None = column(BigInteger)
    #: The providers that it is limited to, comma-separated.
    providers: str | None = column()
    sensitive: bool = column(Boolean)
    #: Sent by the test button: one attempt, and never a job.
    is_test: bool = column(Boolean)
    #: JSON, set on a notification's email: what the router checks again before each attempt.
    gate: str | None = column()
    template: str | None = column()
    locale: str | None = column()
    #: Bytes of content, attachments included.
    size: int = column(BigInteger)
    message_id: str = column(KEY)
    #: The envelope's sender.
    sender: str = column()
    #: Null for sensitive mail.
    subject: str | None = column()
    #: JSON: the From, To, Cc, Bcc and Reply-To fields, with names.
    addresses: str = column()
    #: Whether a person can unsubscribe from it. Null if an earlier release stored it.
    optional: bool | None = column(Boolean)
    tenant: str | None = column(KEY)
    #: Whether it has a search entry. Null until it is tried, and false if it is too long for one.
    is_indexed: bool | None = column(Boolean)


class SearchEntryRow(Model, table=True):
    """What the trigram index holds of an email. Each database's index is made by its migration."""

    __tablename__ = "mailsvc_search_entries"
    __table_args__ = (index("search_entries_by_email", "email_id", unique=True),)

    id: int = column(SERIAL, primary_key=True)
    email_id: str = _email_id(primary_key=False)
    text: str = column()


class ContentRow(Model, table=True):
    """An email's body, kept out of the email's row because every attempt rewrites that row."""

    __tablename__ = "mailsvc_contents"

    email_id: str = _email_id()
    #: MessagePack, encrypted for sensitive mail.
    data: bytes = column(LargeBinary)


class BlobRow(Model, table=True):
    """An attachment, stored once however many emails carry it."""

    __tablename__ = "mailsvc_blobs"

    digest: str = column(KEY, primary_key=True)
    data: bytes = column(LargeBinary)


class BlobUseRow(Model, table=True):
    __tablename__ = "mailsvc_blob_uses"
    __table_args__ = (index("blob_uses_by_digest", "digest"), CLUSTERED)

    email_id: str = _email_id()
    digest: str = column(KEY, primary_key=True, foreign_key="mailsvc_blobs.digest")


class EnvelopeRow(Model, table=True):
    """One recipient of one email."""

    __tablename__ = "mailsvc_email_recipients"
    __table_args__ = (
        one_of("email_recipients_status", RecipientStatus),
        index("email_recipients_by_address", "address_key", "email_id"),
        CLUSTERED,
    )

    email_id: str = _email_id()
    position: int = column(Integer, primary_key=True)
    address: str = column()
    address_key: str = column(KEY)
    status: str = column()
    reply: str | None = column()


class TagRow(Model, table=True):
    __tablename__ = "mailsvc_tags"
    __table_args__ = (
        index("tags_by_name", "name", "email_id"),
        index("tags_by_value", "value", "email_id"),
        CLUSTERED,
    )

    email_id: str = _email_id()
    position: int = column(Integer, primary_key=True)
    name: str = column(KEY)
    value: str = column(KEY)


class AttemptRow(Model, table=True):
    __tablename__ = "mailsvc_attempts"
    __table_args__ = (
        one_of(
            "attempts_outcome",
            ("sending", "sent", "partial", "deferred", "failed", "unconfirmed"),
            of="outcome",
        ),
        index(
            "attempts_by_provider_id",
            "provider_message_id",
            where="provider_message_id IS NOT NULL",
        ),
        CLUSTERED,
    )

    email_id: str = _email_id()
    number: int = column(Integer, primary_key=True)
    provider: str = column()
    started_at: int = column(BigInteger)
    finished_at: int | None = column(BigInteger)
    outcome: str = column()
    reply: str | None = column()
    #: JSON: the providers tried before `provider`, with their replies.
    failed_over: str | None = column()
    #: The DKIM header that was sent, so that the message can be rebuilt after the key changes.
    signature: bytes | None = column(LargeBinary)
    #: The first id that `provider` gave to the message.
    provider_message_id: str | None = column(KEY)


class FurtherIdRow(Model, table=True):
    """An attempt's other ids: from further groups of recipients, or from earlier providers.

    Most attempts have one id, which is on their own row so that it costs no statement.
    """

    __tablename__ = "mailsvc_further_ids"
    __table_args__ = (index("further_ids_by_provider_id", "provider_message_id"), CLUSTERED)

    email_id: str = _email_id()
    number: int = column(Integer, primary_key=True)
    provider: str = column(KEY, primary_key=True)
    provider_message_id: str = column(KEY, primary_key=True)


class EmailEventRow(Model, table=True):
    __tablename__ = "mailsvc_email_events"
    __table_args__ = (index("email_events_by_email", "email_id", "id"),)

    id: int = column(SERIAL, primary_key=True)
    email_id: str = _email_id(primary_key=False)
    type: str = column()
    created_at: int = column(BigInteger)
    address: str | None = column()
    detail: str | None = column()
    #: Of feedback: whether it suppressed the address. Null if an earlier release stored it.
    suppresses: bool | None = column(Boolean)


emails = table_of(EmailRow)
contents = table_of(ContentRow)
blobs = table_of(BlobRow)
blob_uses = table_of(BlobUseRow)
email_recipients = table_of(EnvelopeRow)
tags = table_of(TagRow)
attempts = table_of(AttemptRow)
further_ids = table_of(FurtherIdRow)
email_events = table_of(EmailEventRow)
search_entries = table_of(SearchEntryRow)
