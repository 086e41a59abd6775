"""Idempotency keys, suppressed addresses, and providers' rate leases and health."""

from sqlalchemy import BigInteger, Boolean, Integer

from mailsvc.store.tables.base import CLUSTERED, KEY, Model, column, index, one_of, table_of


class IdempotencyRow(Model, table=True):
    __tablename__ = "mailsvc_idempotency"
    __table_args__ = (index("idempotency_expiring", "expires_at"), CLUSTERED)

    #: The API key's id; empty for the admin key.
    scope: str = column(KEY, primary_key=True)
    key: str = column(KEY, primary_key=True)
    fingerprint: str = column()
    #: Null for a key that holds for ever.
    expires_at: int | None = column(BigInteger)
    #: JSON.
    answer: str = column()


class SuppressionRow(Model, table=True):
    __tablename__ = "mailsvc_suppressions"
    __table_args__ = (
        one_of("suppressions_origin", ("bounce", "complaint", "manual"), of="origin"),
        index("suppressions_by_address", "address_key", unique=True),
    )

    id: str = column(KEY, primary_key=True)
    address: str = column()
    address_key: str = column(KEY)
    origin: str = column()
    reason: str | None = column()
    #: The email that caused it.
    source_id: str | None = column(KEY)
    created_at: int = column(BigInteger)
    #: `all`, or `optional` for only the mail that a person can unsubscribe from.
    scope: str = column(server_default="all")


class PaceRow(Model, table=True):
    """The lease on a provider that has a rate, and how much of the rate is spent."""

    __tablename__ = "mailsvc_paces"

    provider: str = column(KEY, primary_key=True)
    holder: str = column()
    lease_until: int = column(BigInteger)
    #: JSON.
    spent: str = column()


class HealthRow(Model, table=True):
    """A provider's health as one process last saw it, so that every process can show it."""

    __tablename__ = "mailsvc_provider_health"

    provider: str = column(KEY, primary_key=True)
    state: str = column()
    since: int = column(BigInteger)
    error: str | None = column()
    hint: str | None = column()


class HoldRow(Model, table=True):
    """A provider that gave many messages the same unknown refusal, so that its mail is held."""

    __tablename__ = "mailsvc_provider_holds"

    provider: str = column(KEY, primary_key=True)
    #: The fingerprints of those refusals, space-separated.
    refusals: str = column()
    #: The latest of them, until the release.
    reply: str | None = column()
    since: int = column(BigInteger)
    #: Waiting mail that is more urgent than this is not held until it is refused itself.
    priority: int = column(Integer)
    #: The newest job when the hold began. After the release, the newest that `refusals` may fail.
    last_job: int = column(BigInteger)
    released: bool = column(Boolean)


provider_health = table_of(HealthRow)
provider_holds = table_of(HoldRow)
idempotency = table_of(IdempotencyRow)
suppressions = table_of(SuppressionRow)
paces = table_of(PaceRow)
