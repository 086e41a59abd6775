"""Tells errors of the server or the connection from errors of a statement."""

import asyncpg
from sqlalchemy import exc

from mailsvc.model.errors import StoreError
from mailsvc.model.text import one_line

FAILURES = (
    exc.SQLAlchemyError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)
NO_ANSWER = "it did not answer in time"
READ_ONLY = "25006"
#: Deadlock, serialization failure, and a foreign key whose row went in a concurrent transaction.
COLLISIONS = ("40P01", "40001", "23503")
#: SQLSTATE classes for a failing server or connection, or a read-only standby.
_UNAVAILABLE = ("08", "25", "26", "28", "3D", "3F", "40", "42501", "53", "55", "57", "58", "XX")


def sqlstate(error: Exception) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""


def is_disconnect(error: Exception) -> bool:
    return bool(getattr(error, "connection_invalidated", False))


def classified(error: Exception) -> Exception:
    """A `StoreError`, unless the statement itself is at fault."""
    if (
        not isinstance(error, exc.SQLAlchemyError)
        or _is_driver_failure(error)
        or isinstance(error, exc.TimeoutError)
        or is_disconnect(error)
        or sqlstate(error).startswith(_UNAVAILABLE)
    ):
        return StoreError(describe(error))
    return error


def _is_driver_failure(error: Exception) -> bool:
    """The driver failed on its own: while connecting, or because the session ended under it."""
    if not isinstance(error, exc.DBAPIError) or sqlstate(error):
        return False
    return error.statement is None or isinstance(error, exc.InternalError | exc.InterfaceError)


def describe(error: Exception) -> str:
    if isinstance(error, exc.TimeoutError):
        return "too many reads are waiting"
    cause = getattr(error, "orig", None) or error
    return one_line(str(cause).partition("\n")[0])[:300] or NO_ANSWER
