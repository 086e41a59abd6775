"""How mailsvc grows: more workers on PostgreSQL, and a far longer queue on either database.

Workers send to a server so slow that their connections are the limit. A claim is a worker's look
at the queue and its leasing of a few jobs. It is timed without the commit, whose fixed cost would
hide any growth.
"""

import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from typing import Any

from sqlalchemy import Connection, event

from benchmarks.harness.history import LANE, add_waiting
from benchmarks.harness.processes import BenchmarkError, scratch_folder
from benchmarks.harness.recorder import recording_server
from benchmarks.harness.report import (
    Row,
    arguments,
    at_least,
    at_most,
    print_targets,
    progress,
    run,
    steady_rate,
)
from benchmarks.harness.service import database_url, mailsvc, smtp_url
from mailsvc.config.queries import join_cluster
from mailsvc.model.clock import HOUR, Clock
from mailsvc.model.emails import Priority
from mailsvc.queue.queries.jobs import claim_due
from mailsvc.queue.queries.lane_heads import read_lane_heads
from mailsvc.store.database import Database
from mailsvc.store.dialect import is_postgres
from tests.support import postgres

_DELAY = 0.1
_CONNECTIONS = 4
_KIND = "email.send"
_FEW = 1000
_CLAIMS = 100
_JOBS_A_CLAIM = 4
_INDEX = "mailsvc_jobs_due"
# How either database says that it reads a whole table of jobs, or sorts one.
_WASTE = re.compile(r"Seq Scan on mailsvc_jobs|\bSort\b|SCAN (mailsvc_jobs|head)$|TEMP B-TREE")


async def _delivery_rate(url: str, workers: int, seconds: int) -> float:
    connections = workers * _CONNECTIONS
    count = connections * (2 + round(seconds / (2 * _DELAY)))
    async with recording_server(delay=_DELAY) as server:
        smtp = smtp_url(server.port, connections=_CONNECTIONS)
        async with mailsvc(smtp, database=url, workers=workers) as service:
            async with service.paused():
                await service.fill(range(count))
            await server.wait_for(count)
    return steady_rate(server.arrived.values(), skip=2 * connections)


async def more_workers(server: postgres.PostgresServer, seconds: int) -> Row:
    one = await _delivery_rate(server.new_database(), 1, seconds)
    four = await _delivery_rate(server.new_database(), 4, seconds)
    figure = f"{four / one:.2f} ({four:.1f} to {one:.1f} a second)"
    return "PostgreSQL: four workers, to one", figure, at_least(four / one, 3.5)


def _claim_ms(conn: Connection) -> float:
    started = time.perf_counter()
    read_lane_heads(conn, (_KIND,))
    claimed = claim_due(conn, _KIND, LANE, Priority.BULK, _JOBS_A_CLAIM, HOUR)
    took = time.perf_counter() - started
    if len(claimed) != _JOBS_A_CLAIM:
        raise BenchmarkError(f"a claim took {len(claimed)} jobs, not {_JOBS_A_CLAIM}")
    return took * 1000


def _claim_plans(conn: Connection) -> list[list[str]]:
    """The steps of each statement that a claim really runs."""
    ran: list[tuple[str, Any]] = []

    def note(_conn: object, _cursor: object, sql: str, parameters: Any, *_: object) -> None:
        ran.append((sql, parameters))

    event.listen(conn, "before_cursor_execute", note)
    _claim_ms(conn)
    event.remove(conn, "before_cursor_execute", note)
    explain = "EXPLAIN" if is_postgres(conn) else "EXPLAIN QUERY PLAN"
    return [
        [step[-1] for step in conn.exec_driver_sql(f"{explain} {sql}", parameters)]
        for sql, parameters in ran
    ]


@asynccontextmanager
async def _queue_of(place: Path | str, waiting: int) -> AsyncIterator[Database]:
    await add_waiting(place, waiting + _CLAIMS * _JOBS_A_CLAIM)
    database = Database(database_url(place), Clock())
    await database.open()
    try:
        await database.write(join_cluster, "no secrets")
        yield database
    finally:
        await database.close()


async def longer_queue(name: str, small: Path | str, large: Path | str, many: int) -> list[Row]:
    progress(f"{name}: writing {many:,} waiting emails")
    async with _queue_of(small, _FEW) as short, _queue_of(large, many) as long:
        turns = [
            (await short.write(_claim_ms), await long.write(_claim_ms)) for _ in range(_CLAIMS)
        ]
        plans = await long.write(_claim_plans)
    few_ms, many_ms = map(median, zip(*turns, strict=True))
    poor = [plan for plan in plans if _INDEX not in str(plan) or any(map(_WASTE.search, plan))]
    for plan in poor:
        progress("\n".join(plan))
    indexed = bool(plans) and not poor
    return [
        (
            f"{name}: a claim with {many:,} waiting, to {_FEW:,}",
            f"{many_ms / few_ms:.2f} ({many_ms:.2f} to {few_ms:.2f} ms)",
            at_most(many_ms / few_ms, 2),
        ),
        (
            f"{name}: it uses the index, with no scan or sort",
            "yes" if indexed else "no",
            f"yes: {'met' if indexed else 'MISSED'}",
        ),
    ]


async def main() -> None:
    options = arguments(
        __doc__,
        seconds=(6, "length of each measurement of workers"),
        waiting=(1_000_000, "jobs in the long queue"),
    ).parse_args()
    rows = []
    with scratch_folder() as folder:
        rows += await longer_queue("SQLite", folder / "few.db", folder / "many.db", options.waiting)
    if postgres.programs():
        with postgres.PostgresServer() as server:
            rows.append(await more_workers(server, options.seconds))
            small, large = server.new_database(), server.new_database()
            rows += await longer_queue("PostgreSQL", small, large, options.waiting)
    print_targets(rows)
    if not postgres.programs():
        print(f"NOT MEASURED: PostgreSQL: {postgres.INSTALL}")


if __name__ == "__main__":
    run(main())
