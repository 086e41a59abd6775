"""Small things that most tests of delivery need."""

import asyncio
from contextlib import contextmanager

from sqlalchemy import event, func, select, text

from mailsvc.model.errors import StoreError
from tests.support.waiting import eventually

HELLO = {"to": "ada@example.com", "subject": "Hello", "text": "Hi"}


def hello(**changes):
    return HELLO | changes


async def send_many(mail, count, **changes):
    """The ids of `count` emails, each with its number for a subject."""
    sends = (mail.send(**hello(subject=str(number)) | changes) for number in range(count))
    return [result.id for result in await asyncio.gather(*sends)]


async def drained(mail, **options):
    """The queue's totals, once nothing is pending or processing."""

    async def totals():
        queue = (await mail.queue.state()).queue
        return queue if queue.total_pending + queue.total_processing == 0 else None

    return await eventually(totals, **options)


async def finished(coroutine, clock, by=100):
    """What `coroutine` returns, with the clock moving on meanwhile."""
    task = asyncio.ensure_future(coroutine)
    await eventually(task.done, advancing=clock, by=by)
    return task.result()


async def sql(mail, statement, **values):
    """Runs plain SQL, which signals nobody, and returns any rows."""

    def run(conn):
        result = conn.execute(text(statement), values)
        return result.all() if result.returns_rows else None

    return await mail.core.database.write_heavy(run)


async def count_rows(mail, table):
    query = select(func.count()).select_from(text(f"mailsvc_{table}"))
    return await mail.core.database.read(lambda conn: conn.scalar(query))


@contextmanager
def statements_of(mail):
    """A list that gets every statement that the service hands its driver, BEGIN aside."""
    seen = []

    def note(conn, cursor, statement, *_):
        if statement != "BEGIN":
            seen.append(statement)

    engines = mail.core.database.backend.engines
    for engine in engines:
        event.listen(engine, "before_cursor_execute", note)
    try:
        yield seen
    finally:
        for engine in engines:
            event.remove(engine, "before_cursor_execute", note)


@contextmanager
def database_away(mail):
    """Every read and write fails meanwhile, as it does when the server is unreachable."""
    backend, refused = mail.core.database.backend, []

    async def refuse(*_, **__):
        refused.append(True)
        raise StoreError("connection refused")

    backend.read = backend.write = refuse
    try:
        yield refused
    finally:
        del backend.read, backend.write
