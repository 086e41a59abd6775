"""How far each bounce mailbox has been read."""

from sqlalchemy import BigInteger, LargeBinary

from mailsvc.store.tables.base import KEY, Model, column, table_of


class BounceMailboxRow(Model, table=True):
    __tablename__ = "mailsvc_bounce_mailboxes"

    name: str = column(KEY, primary_key=True)
    #: The token of the round that is reading it.
    holder: str | None = column()
    lease_until: int = column(BigInteger, server_default="0")
    due_at: int = column(BigInteger, server_default="0")
    #: A digest of the host, user and folder that the UIDs are of.
    source: str | None = column()
    uid_validity: int | None = column(BigInteger)
    last_uid: int = column(BigInteger, server_default="0")
    #: JSON: by UID, how often each message that is to be tried again has failed.
    put_off: str = column(server_default="{}")
    #: Counts: the messages read, the bounces and complaints among them, and those given up on.
    messages: int = column(BigInteger, server_default="0")
    reports: int = column(BigInteger, server_default="0")
    skipped: int = column(BigInteger, server_default="0")
    tried_at: int | None = column(BigInteger)
    #: When a round last ran to its end.
    read_at: int | None = column(BigInteger)
    error: str | None = column()
    hint: str | None = column()
    #: Encrypted JSON: the refresh token as configured, and the one that has replaced it.
    sealed_refresh_token: bytes | None = column(LargeBinary)


bounce_mailboxes = table_of(BounceMailboxRow)
