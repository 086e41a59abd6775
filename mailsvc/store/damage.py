"""Recognises the errors that each database gives for a damaged page."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from mailsvc.store.transaction import DamagedError

_POSTGRES_INTERNAL, _POSTGRES_DATA_CORRUPTED = "XX000", "XX001"


@contextmanager
def detecting_damage() -> Iterator[None]:
    """Raises `DamagedError` for a damaged page. Use it around SQL on bodies and attachments.

    Elsewhere such a page is a `StoreError`, because it concerns more than one email.
    """
    try:
        yield
    except DBAPIError as error:
        if _is_damage(error):
            raise DamagedError from None
        raise


def _is_damage(error: DBAPIError) -> bool:
    state = getattr(error.orig, "sqlstate", None)
    return (
        getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
        or state == _POSTGRES_DATA_CORRUPTED
        # Older servers call a lost part of a long value an internal error.
        or (state == _POSTGRES_INTERNAL and "toast value" in str(error.orig))
    )
