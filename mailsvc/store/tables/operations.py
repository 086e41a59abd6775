"""API keys, and the counters that metrics and statistics are read from."""

from sqlalchemy import BigInteger, Integer

from mailsvc.model.callers import Permission
from mailsvc.store.tables.base import CLUSTERED, KEY, Model, column, index, one_of, table_of


class ApiKeyRow(Model, table=True):
    __tablename__ = "mailsvc_api_keys"
    __table_args__ = (one_of("api_keys_permission", Permission, of="permission"),)

    id: str = column(KEY, primary_key=True)
    name: str = column()
    permission: str = column()
    #: Such as `10/s`.
    rate: str | None = column()
    #: The token's SHA-256.
    digest: str = column()
    #: The token's first characters, shown so that people can recognise it.
    prefix: str = column()
    #: The SHA-256 of the token before the last rotation, which works until `grace_until`.
    former_digest: str | None = column()
    grace_until: int | None = column(BigInteger)
    created_at: int = column(BigInteger)
    last_used_at: int | None = column(BigInteger)
    #: The tenant that it is bound to.
    tenant: str | None = column(KEY)


class TallyRow(Model, table=True):
    """What happened to mail in one hour. Hour 0 holds the sum of those that were pruned."""

    __tablename__ = "mailsvc_tallies"
    __table_args__ = (CLUSTERED,)

    #: The start of the hour.
    hour: int = column(BigInteger, primary_key=True)
    #: Processes write to different rows, so that they don't wait for each other.
    shard: int = column(Integer, primary_key=True)
    sent: int = column(BigInteger)
    failed: int = column(BigInteger)
    suppressed: int = column(BigInteger)
    canceled: int = column(BigInteger)
    delivery_delayed: int = column(BigInteger)
    delivered: int = column(BigInteger)
    bounced: int = column(BigInteger)
    complained: int = column(BigInteger)
    #: Milliseconds from due to sent, added up.
    took: int = column(BigInteger)
    #: Each sent email counts in the first of these that fits. Slower ones count in none.
    within_10ms: int = column(BigInteger)
    within_25ms: int = column(BigInteger)
    within_50ms: int = column(BigInteger)
    within_100ms: int = column(BigInteger)
    within_250ms: int = column(BigInteger)
    within_500ms: int = column(BigInteger)
    within_1s: int = column(BigInteger)
    within_2s: int = column(BigInteger)
    within_5s: int = column(BigInteger)
    within_10s: int = column(BigInteger)
    within_30s: int = column(BigInteger)
    within_1m: int = column(BigInteger)
    within_2m: int = column(BigInteger)
    within_5m: int = column(BigInteger)
    within_15m: int = column(BigInteger)
    within_1h: int = column(BigInteger)
    within_6h: int = column(BigInteger)
    within_1d: int = column(BigInteger)


class _Outcomes(Model):
    """How many of some emails were accepted, and how many have each status and last event now."""

    accepted: int = column(BigInteger)
    sent: int = column(BigInteger)
    failed: int = column(BigInteger)
    suppressed: int = column(BigInteger)
    delivered: int = column(BigInteger)
    bounced: int = column(BigInteger)
    complained: int = column(BigInteger)


class RecentOutcomeRow(_Outcomes, table=True):
    """Changes to the counts since the last roll-up, so they may be negative. Empty means none."""

    __tablename__ = "mailsvc_recent_outcomes"
    __table_args__ = (CLUSTERED,)

    #: The start of the hour in which the emails were accepted.
    hour: int = column(BigInteger, primary_key=True)
    shard: int = column(Integer, primary_key=True)
    tenant: str = column(KEY, primary_key=True)
    template: str = column(KEY, primary_key=True)
    topic: str = column(KEY, primary_key=True)
    provider: str = column(KEY, primary_key=True)


class OutcomeRow(_Outcomes, table=True):
    """The counts rolled up: for each hour and each day, and for one way of dividing the emails."""

    __tablename__ = "mailsvc_outcomes"
    __table_args__ = (index("outcomes_by_age", "width", "start"), CLUSTERED)

    #: `template`, `topic`, `provider` or `tenant`; or `total`, whose key is empty.
    dimension: str = column(KEY, primary_key=True)
    #: Empty for all of the service's mail.
    tenant: str = column(KEY, primary_key=True)
    #: An hour or a day, in milliseconds.
    width: int = column(BigInteger, primary_key=True)
    start: int = column(BigInteger, primary_key=True)
    key: str = column(KEY, primary_key=True)


api_keys = table_of(ApiKeyRow)
tallies = table_of(TallyRow)
recent_outcomes = table_of(RecentOutcomeRow)
outcomes = table_of(OutcomeRow)
