"""Keyset pagination, newest first. The last page costs the same as the first."""

from typing import Any

from sqlalchemy import ColumnElement, Connection

from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.json_size import how_many_fit
from mailsvc.model.paging import Page, Paging
from mailsvc.store.tables.base import AnyRow, Query


def read_page(
    conn: Connection, query: Query, key: ColumnElement[Any], paging: Paging
) -> Page[AnyRow]:
    """`key` is the unique column whose values callers pass as `after` and `before`."""
    if paging.before is not None:
        query = query.where(key > _cursor(paging.before, key, "before")).order_by(key)
    else:
        if paging.after is not None:
            query = query.where(key < _cursor(paging.after, key, "after"))
        query = query.order_by(key.desc())
    found = conn.execute(query.limit(paging.limit + 1)).all()
    rows = list(found[: paging.limit])
    if paging.before is not None:
        rows.reverse()
    return Page(has_more=len(found) > paging.limit, data=rows)


def shortened(page: Page[AnyRow], paging: Paging) -> Page[AnyRow]:
    """Leaves rows for the next page if their `data` is too much to decode at once."""
    step = 1 if paging.before is None else -1
    rows = page.data[::step]
    count = how_many_fit([row.data for row in rows])
    return Page(has_more=page.has_more or count < len(rows), data=rows[:count][::step])


def _cursor(written: str, key: ColumnElement[Any], field: str) -> int | str:
    if key.type.python_type is not int:
        return written
    if not (written.isascii() and written.isdigit() and len(written) < 19):
        raise InvalidRequestError(f"{field}: {quoted(written)} is not an id from this list")
    return int(written)
