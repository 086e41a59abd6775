"""Saved templates, with their example variables and their earlier versions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select

from mailsvc.store.dialect import upsert
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.settings import template_versions as versions
from mailsvc.store.tables.settings import templates
from mailsvc.store.transaction import now
from mailsvc.templating.source import TemplateSource

#: For each language of each template.
VERSIONS_KEPT = 50


class SavedTemplate(NamedTuple):
    source: TemplateSource
    example: dict[str, Any] | None


def read_all(conn: Connection) -> list[SavedTemplate]:
    rows = conn.execute(select(templates).order_by(templates.c.name, templates.c.locale))
    return [_saved(row) for row in rows]


def save(conn: Connection, saved: SavedTemplate, actor: str) -> None:
    """Keeps what it replaces as a version. With no example, the variant keeps the one it has."""
    key = {"name": saved.source.name, "locale": saved.source.locale}
    row = {"source": msgspec.json.encode(saved.source).decode()}
    if saved.example is not None:
        row["example"] = msgspec.json.encode(saved.example).decode()
    old = conn.execute(select(templates).filter_by(**key)).first()
    # A deploy may save every template again, which must not push the real versions out.
    if old and _saved(old).source != saved.source:
        conn.execute(
            insert(versions).values(**old._asdict(), replaced_at=now(conn), replaced_by=actor)
        )
        newest_first = select(versions.c.id).filter_by(**key).order_by(versions.c.id.desc())
        conn.execute(delete(versions).where(versions.c.id.in_(newest_first.offset(VERSIONS_KEPT))))
    upsert(conn, templates, key | row)


def delete_template(conn: Connection, name: str, locale: str | None) -> bool:
    """Deletes one variant or all, with their versions. False if none was saved."""
    key = {"name": name} if locale is None else {"name": name, "locale": locale}
    conn.execute(delete(versions).filter_by(**key))
    return bool(conn.execute(delete(templates).filter_by(**key)).rowcount)


def list_versions(conn: Connection, name: str, locale: str) -> Sequence[AnyRow]:
    query = select(*versions.c["id", "replaced_at", "replaced_by"])
    query = query.filter_by(name=name, locale=locale).order_by(versions.c.id.desc())
    return conn.execute(query).all()


def read_version(conn: Connection, name: str, id: int) -> SavedTemplate | None:
    row = conn.execute(select(versions).filter_by(name=name, id=id)).first()
    return _saved(row) if row else None


def _saved(row: AnyRow) -> SavedTemplate:
    example = msgspec.json.decode(row.example) if row.example else None
    return SavedTemplate(msgspec.json.decode(row.source, type=TemplateSource), example)
