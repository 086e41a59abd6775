"""The endpoints that are told of email events. Every process keeps them in memory."""

from sqlalchemy import BigInteger, LargeBinary

from mailsvc.store.tables.base import KEY, Model, column, one_of, table_of


class WebhookRow(Model, table=True):
    __tablename__ = "mailsvc_webhooks"
    __table_args__ = (one_of("webhooks_status", ("enabled", "disabled")),)

    id: str = column(KEY, primary_key=True)
    created_at: int = column(BigInteger)
    status: str = column()
    #: The event types, comma-separated.
    events: str = column()
    #: Encrypted, since a URL may hold a password or a token.
    sealed_url: bytes = column(LargeBinary)
    sealed_secret: bytes = column(LargeBinary)


webhooks = table_of(WebhookRow)
