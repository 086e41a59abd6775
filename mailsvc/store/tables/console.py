"""The sessions of operators who have signed in to the console."""

from sqlalchemy import BigInteger, LargeBinary

from mailsvc.store.tables.base import KEY, Model, column, table_of


class ConsoleSessionRow(Model, table=True):
    __tablename__ = "mailsvc_console_sessions"

    #: The SHA-256 of the id in the browser's cookie.
    digest: str = column(KEY, primary_key=True)
    data: bytes = column(LargeBinary)
    expires_at: int = column(BigInteger)


console_sessions = table_of(ConsoleSessionRow)
