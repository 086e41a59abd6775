"""Recipients, their groups and preferences, and topics."""

from sqlalchemy import BigInteger, LargeBinary

from mailsvc.store.tables.base import CLUSTERED, KEY, Model, column, index, table_of


class RecipientRow(Model, table=True):
    """Locking this row serialises all work on the recipient's dedup keys and digest windows."""

    __tablename__ = "mailsvc_recipients"
    __table_args__ = (index("recipients_by_email", "email_key"),)

    id: str = column(KEY, primary_key=True)
    email: str | None = column()
    email_key: str | None = column(KEY)
    name: str | None = column()
    locale: str | None = column()
    timezone: str | None = column()
    #: Encrypted JSON: the addresses on each channel other than email.
    addresses: bytes | None = column(LargeBinary)
    created_at: int = column(BigInteger)
    updated_at: int = column(BigInteger)
    #: A random value in the signature of their links, so that old links fail if the id is reused.
    #: Null for recipients added before links had one.
    link_salt: str | None = column()
    #: JSON, for templates.
    data: str | None = column()


class MembershipRow(Model, table=True):
    __tablename__ = "mailsvc_memberships"
    __table_args__ = (index("memberships_by_recipient", "recipient_id"), CLUSTERED)

    group_name: str = column(KEY, primary_key=True)
    recipient_id: str = column(
        KEY, primary_key=True, foreign_key="mailsvc_recipients.id", ondelete="CASCADE"
    )


class PreferenceRow(Model, table=True):
    """Kept when the recipient is deleted, so that adding them again does not undo opt-outs."""

    __tablename__ = "mailsvc_preferences"

    recipient_id: str = column(KEY, primary_key=True)
    #: JSON, as the API has it.
    rules: str | None = column()
    #: JSON: the recipient's own opt-outs, as pairs of topic and channel.
    unsubscribes: str | None = column()
    #: JSON: topic, channel and time. Apart from `unsubscribes`, which older nodes read as pairs.
    unsubscribe_times: str | None = column()
    #: JSON: the digest, quiet hours and time zone that the recipient chose.
    choices: str | None = column()
    #: JSON: what they switched on or off for one tenant, as tenant, topic, channel, on and time.
    tenant_switches: str | None = column()


class TopicRow(Model, table=True):
    __tablename__ = "mailsvc_topics"

    name: str = column(KEY, primary_key=True)
    #: JSON, as the API has it.
    definition: str = column()


recipients = table_of(RecipientRow)
memberships = table_of(MembershipRow)
preferences = table_of(PreferenceRow)
topics = table_of(TopicRow)
