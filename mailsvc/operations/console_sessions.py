"""Stores the console's sessions, so that all processes share them and a restart keeps them.

Only a digest of each id is stored, so a copy of the database holds no cookie that would work.
"""

import hashlib
from dataclasses import dataclass

from sqlalchemy import Connection, delete, select

from mailsvc.store.database import Database
from mailsvc.store.dialect import upsert
from mailsvc.store.tables.console import console_sessions as sessions


@dataclass(frozen=True, slots=True)
class StoredSession:
    data: bytes
    expires_at: int


class ConsoleSessions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, id: str) -> StoredSession | None:
        """None if there is no such session, or it has expired."""
        query = select(sessions.c.data, sessions.c.expires_at).where(
            sessions.c.digest == _digest(id), sessions.c.expires_at > self._database.clock.now()
        )
        row = await self._database.read(lambda conn: conn.execute(query).first())
        return StoredSession(row.data, row.expires_at) if row else None

    async def put(self, id: str, data: bytes, *, expires_at: int) -> None:
        """Also deletes the expired sessions, so the table only holds the recent sign-ins."""
        now = self._database.clock.now()

        def save(conn: Connection) -> None:
            conn.execute(delete(sessions).where(sessions.c.expires_at <= now))
            upsert(conn, sessions, {"digest": _digest(id), "data": data, "expires_at": expires_at})

        await self._database.write(save)

    async def delete(self, id: str) -> None:
        statement = delete(sessions).where(sessions.c.digest == _digest(id))
        await self._database.write(lambda conn: conn.execute(statement).rowcount)

    async def delete_all(self) -> None:
        """Signs everyone out."""
        await self._database.write(lambda conn: conn.execute(delete(sessions)).rowcount)


def _digest(id: str) -> str:
    return hashlib.sha256(id.encode()).hexdigest()
