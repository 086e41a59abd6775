"""Named channels. Every process keeps them in memory."""

from sqlalchemy import BigInteger, LargeBinary

from mailsvc.store.tables.base import KEY, Model, column, table_of


class ChannelRow(Model, table=True):
    __tablename__ = "mailsvc_channels"

    name: str = column(KEY, primary_key=True)
    title: str | None = column()
    #: What Apprise calls the service, such as Twilio.
    service: str = column()
    #: Encrypted. Null once the channel is deleted: the row stays, so that its jobs can still end.
    sealed_url: bytes | None = column(LargeBinary)
    created_at: int = column(BigInteger)
    updated_at: int = column(BigInteger)


channels = table_of(ChannelRow)
