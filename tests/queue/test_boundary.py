"""The jobs table is the queue's alone. Other packages call `mailsvc.queue.queries`."""

import ast
from pathlib import Path

import pytest

import mailsvc
from mailsvc.store import schema

PACKAGE = Path(mailsvc.__file__).parent
TABLE_MODULE = "mailsvc.store.tables.queue"
#: The sessions table is declared in the same module, and is open to all.
SHARED = {"sessions", "SessionRow"}


def touches_jobs(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module=module, names=names):
                imported = {alias.name for alias in names}
                if module == TABLE_MODULE and imported - SHARED:
                    return True
                if TABLE_MODULE in {f"{module}.{name}" for name in imported}:
                    return True
            case ast.Import(names=names) if TABLE_MODULE in {alias.name for alias in names}:
                return True
            case ast.Constant(value=str(text)) if "mailsvc_jobs" in text:
                return True
    return False


def test_nothing_outside_the_queue_and_the_store_touches_the_jobs_table():
    paths = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    outside = [path for path in paths if path.parts[0] not in ("queue", "store", "migrations")]
    found = {path.as_posix() for path in outside if touches_jobs((PACKAGE / path).read_text())}
    assert not found


@pytest.mark.parametrize(
    "source",
    [
        "from mailsvc.store.tables.queue import jobs, sessions",
        "from mailsvc.store.tables import queue",
        "import mailsvc.store.tables.queue",
        "text(f'DELETE FROM mailsvc_jobs WHERE {which}')",
    ],
)
def test_each_way_of_reaching_the_table_is_noticed(source):
    assert touches_jobs(source)


def test_retention_knows_every_table_that_refers_to_a_session():
    # A new one must be added to `unused_sessions`, or its sessions will be deleted under it.
    tables = schema.metadata().tables
    assert {name for name, table in tables.items() if "session_db_id" in table.c} == {
        "mailsvc_emails",
        "mailsvc_jobs",
        "mailsvc_notifications",
    }
