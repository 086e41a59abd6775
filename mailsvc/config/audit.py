"""The audit log: who changed what, and when. An entry is written with the change itself."""

from datetime import datetime
from typing import Any, Literal, Never

from msgspec import Struct
from sqlalchemy import Connection, insert, select

from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import to_datetime
from mailsvc.model.ids import new_id
from mailsvc.model.paging import Page, Paging
from mailsvc.model.parsing import from_keywords
from mailsvc.store.database import Database
from mailsvc.store.paging import read_page
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.settings import audit
from mailsvc.store.transaction import now


class AuditFilter(Paging, frozen=True):
    #: Such as `key.revoked`, or `key` for all that is done to keys.
    action: str | None = None


class AuditEntry(Struct, frozen=True, kw_only=True):
    object: Literal["audit_entry"] = "audit_entry"
    id: str
    created_at: datetime
    #: The API key's name at the time, `admin key`, or `local` for the command line and library.
    actor: str
    key_id: str | None
    action: str
    subject: str
    detail: str | None


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def list(
        self,
        *,
        action: str | None = None,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[AuditEntry]:
        """Newest first. `action` is like `key.revoked`, or `key` for every action on keys."""
        wanted = from_keywords(
            AuditFilter, unknown, action=action, limit=limit, after=after, before=before
        )
        query = select(audit)
        if wanted.action:
            query = query.where(
                (audit.c.action + ".").startswith(f"{wanted.action}.", autoescape=True)
            )
        return (await self._database.read(read_page, query, audit.c.id, wanted)).map(_entry)

    async def record(
        self, action: str, subject: str, detail: str | None = None, *, caller: Caller = LOCAL
    ) -> None:
        """Records an action that is audited only when a person does it, in the console."""
        await self._database.write(record_change, caller, action, subject, detail)


def record_change(
    conn: Connection, caller: Caller, action: str, subject: str, detail: str | None = None
) -> None:
    """`action` is like `provider.saved`. `detail` must hold no secret."""
    conn.execute(
        insert(audit).values(
            id=new_id(now(conn)),
            created_at=now(conn),
            actor=caller.name,
            key_id=caller.key_id,
            action=action,
            subject=subject,
            detail=detail,
        )
    )


def _entry(row: AnyRow) -> AuditEntry:
    fields: dict[str, Any] = {**row._asdict(), "created_at": to_datetime(row.created_at)}
    return AuditEntry(**fields)
