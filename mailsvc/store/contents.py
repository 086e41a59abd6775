"""Bodies, and attachments stored once by their digest."""

import os
import sqlite3
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import Connection, bindparam, delete, insert, select
from sqlalchemy.exc import DBAPIError

from mailsvc.model.errors import MailError
from mailsvc.store.dialect import AnyOf, insert_or
from mailsvc.store.prepared import Prepared
from mailsvc.store.tables.emails import blob_uses, blobs, contents

_INSERT = Prepared(insert(contents))
_OF_EMAILS = contents.c.email_id.in_(bindparam("ids", expanding=True))
_SELECT = Prepared(select(contents).where(AnyOf(contents.c.email_id, bindparam("ids"))))
_POSTGRES_INTERNAL, _POSTGRES_DATA_CORRUPTED = "XX000", "XX001"

DAMAGED = "the email's content is damaged in the database; `mailsvc doctor` says more"


class DamagedError(MailError):
    """Unlike a `StoreError`, it concerns one email, and waiting will not help.

    The transaction cannot go on: SQLite refuses to write after it, and PostgreSQL to do anything.
    """

    def __init__(self) -> None:
        super().__init__(DAMAGED)


def insert_contents(
    conn: Connection, new: Sequence[tuple[str, bytes, Mapping[str, bytes]]]
) -> None:
    """Each is an email's id, its packed content, and its attachments by digest."""
    _INSERT.run_each(conn, [{"email_id": id, "data": data} for id, data, _ in new])
    attached = {digest: data for _, _, files in new for digest, data in files.items()}
    if not attached:
        return
    # The lock keeps retention from deleting one that is about to be used again.
    known = select(blobs.c.digest).where(blobs.c.digest.in_(attached))
    stored = set(conn.scalars(known.with_for_update(read=True, key_share=True)))
    if missing := [{"digest": d, "data": attached[d]} for d in sorted(attached.keys() - stored)]:
        conn.execute(insert_or(conn, blobs).on_conflict_do_nothing(), missing)
    uses = [{"email_id": id, "digest": digest} for id, _, files in new for digest in files]
    conn.execute(insert(blob_uses), uses)


def load_contents(conn: Connection, ids: Collection[str]) -> dict[str, bytes]:
    try:
        return {row[0]: row[1] for row in _SELECT.rows(conn, ids=list(ids))} if ids else {}
    except DBAPIError as error:
        raise _classified(error) from None


def having_content(conn: Connection, ids: Collection[str]) -> set[str]:
    return set(conn.scalars(select(contents.c.email_id).where(_OF_EMAILS), {"ids": list(ids)}))


def load_blobs(conn: Connection, digests: Collection[str]) -> dict[str, bytes]:
    query = select(blobs.c.digest, blobs.c.data).where(blobs.c.digest.in_(digests))
    try:
        return dict(conn.execute(query).all())
    except DBAPIError as error:
        raise _classified(error) from None


def read_through(conn: Connection, id: str) -> None:
    """Raises `DamagedError` unless the email's body and attachments can be read."""
    load_contents(conn, [id])
    load_blobs(
        conn, conn.scalars(select(blob_uses.c.digest).where(blob_uses.c.email_id == id)).all()
    )


def try_storing(conn: Connection, size: int) -> None:
    """Makes the commit write `size` bytes to disk, and leaves nothing behind."""
    digest = f"probe {os.urandom(8).hex()}"
    conn.execute(insert(blobs).values(digest=digest, data=os.urandom(size)))
    conn.execute(delete(blobs).where(blobs.c.digest == digest))


def erase_contents(conn: Connection, ids: Collection[str]) -> None:
    """Deletes the emails' bodies, and those of their attachments that no other email carries."""
    if not ids:
        return
    try:
        conn.execute(delete(contents).where(_OF_EMAILS), {"ids": list(ids)})
    except DBAPIError as error:
        raise _classified(error) from None
    unlinked = delete(blob_uses).where(blob_uses.c.email_id.in_(ids)).returning(blob_uses.c.digest)
    if digests := set(conn.scalars(unlinked)):
        in_use = select(blob_uses.c.digest).where(blob_uses.c.digest == blobs.c.digest).exists()
        conn.execute(delete(blobs).where(blobs.c.digest.in_(digests), ~in_use))


def _classified(error: DBAPIError) -> Exception:
    state = getattr(error.orig, "sqlstate", None)
    is_damage = (
        getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
        or state == _POSTGRES_DATA_CORRUPTED
        # Older servers call a lost part of a long value an internal error.
        or (state == _POSTGRES_INTERNAL and "toast value" in str(error.orig))
    )
    return DamagedError() if is_damage else error
