"""What open inbox streams and waiting steps cost, and how soon an item reaches its stream.

Two `serve` processes share a database, and the streams are open on the first. An item is timed
from the request that sends it, to one process or the other, until it is read from the socket.
Idle statements are counted in this process, for the same database and for an empty one at once.
"""

import asyncio
import resource
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from statistics import median

from sqlalchemy import event

from benchmarks.harness import messages
from benchmarks.harness.load import http_request
from benchmarks.harness.processes import BenchmarkError, scratch_folder
from benchmarks.harness.recorder import recording_server
from benchmarks.harness.report import arguments, at_most, percentile, print_targets, progress, run
from benchmarks.harness.service import Service, database_url, mailsvc, smtp_url
from benchmarks.routing import add_group
from mailsvc import MailService

_STEPS_EACH = 10
_TIMED = 100
_PATIENCE = 30
_SECRET_KEY = secrets.token_hex(24)


async def wait_for_steps(service: Service, steps: int) -> None:
    later = [{"channel": "email", "after": f"{day + 1}d"} for day in range(_STEPS_EACH)]
    await service.call("PUT", "/topics/reminder", {"steps": later, "from": messages.SENDER})
    fields = {"topic": "reminder", "to": [{"group": "all"}], "title": "Your invoice is due"}
    id = (await service.call("POST", "/notifications", fields))["id"]
    while (await service.call("GET", "/notifications?status=routing"))["data"]:
        await asyncio.sleep(0.2)
    counts = (await service.call("GET", f"/notifications/{id}"))["counts"]
    if counts.get("waiting", 0) < steps:
        raise BenchmarkError(f"{steps} steps should be waiting: {counts}")


@asynccontextmanager
async def stream_of(service: Service, id: str) -> AsyncIterator[asyncio.StreamReader]:
    token = (await service.call("POST", f"/recipients/{id}/tokens"))["token"]
    reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
    with closing(writer):
        writer.writelines(http_request("GET", "/me/inbox/stream", token))
        if b" 200 " not in (status := await reader.readline()):
            raise BenchmarkError(f"a stream was refused: {status!r}")
        await reader.readuntil(b"event: unread")
        yield reader


async def arrival_ms(sender: Service, to: str, reader: asyncio.StreamReader) -> float:
    title = secrets.token_hex(8)
    fields = {"topic": "news", "to": [to], "title": title, "channels": ["inbox"]}
    started = time.monotonic()
    await sender.call("POST", "/notifications", fields)
    async with asyncio.timeout(_PATIENCE):
        await reader.readuntil(title.encode())
    return (time.monotonic() - started) * 1000


async def idle_statements(file: Path, smtp: str, ids: list[str], seconds: int) -> int:
    """Of a worker that looks at the queue once a second, with a stream open for each id."""
    statements = []
    async with AsyncExitStack() as stack:
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        mail = MailService(
            database_url=database_url(file),
            data_dir=file.parent,
            secret_key=_SECRET_KEY,
            smtp_url=smtp,
            max_idle_seconds=1,
            environ={},
        )
        await stack.enter_async_context(mail)

        async def read(stream: AsyncIterator[object]) -> None:
            async for _ in stream:
                pass

        for id in ids:
            tasks.create_task(read(await stack.enter_async_context(mail.inbox.stream(id))))
        await asyncio.sleep(2)
        for engine in mail.core.database.backend.engines:
            event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        await asyncio.sleep(seconds)
        return sum(statement != "BEGIN" for statement in statements)


async def main() -> None:
    options = arguments(
        __doc__,
        streams=(2000, "streams to hold open"),
        steps=(100_000, "steps that wait meanwhile"),
        idle=(25, "seconds to count idle statements for"),
    ).parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (min(most_files, options.streams + 1000), most_files)
    )
    ids = [f"all-{number}" for number in range(options.streams)]
    settings = {"SECRET_KEY": _SECRET_KEY, "MAX_STREAMS": options.streams + 1}

    async with AsyncExitStack() as stack:
        smtp = smtp_url((await stack.enter_async_context(recording_server())).port)
        here = await stack.enter_async_context(mailsvc(smtp, settings=settings))
        file = here.data_dir / "mailsvc.db"
        there = await stack.enter_async_context(mailsvc(smtp, settings=settings, database=file))
        progress("routing the steps")
        add_group(here, "all", max(-(-options.steps // _STEPS_EACH), options.streams))
        await wait_for_steps(there, options.steps)

        progress("opening the streams")
        async with stream_of(here, ids[0]) as first:
            for sender in (here, there):
                await arrival_ms(sender, ids[0], first)
        before = here.usage().resident_mb
        async with AsyncExitStack() as streams:
            readers = [await streams.enter_async_context(stream_of(here, id)) for id in ids]
            progress("timing items")
            same, other = [], []
            for number in range(_TIMED):
                at = number * 17 % len(ids)
                same.append(await arrival_ms(here, ids[at], readers[at]))
                other.append(await arrival_ms(there, ids[at], readers[at]))
            megabytes = here.usage().resident_mb - before

        progress("counting idle statements")
        empty = stack.enter_context(scratch_folder()) / "empty.db"
        loaded, plain = await asyncio.gather(
            idle_statements(file, smtp, ids, options.idle),
            idle_statements(empty, smtp, [], options.idle),
        )

    print(f"{options.streams:,} streams, {options.steps:,} steps waiting\n")
    rows = [
        # The two counts may differ by one, by where the window falls between two looks.
        (f"idle statements, against {plain} with neither", f"{loaded}", at_most(loaded, plain + 1)),
        ("memory for the streams, MB", f"{megabytes:,.0f}", at_most(megabytes, 100)),
    ]
    for name, times, target in (("the same process", same, 100), ("another process", other, 1000)):
        slowest = percentile(times, 99)
        label = f"an item from {name}, 99th percentile, ms (median {median(times):,.0f})"
        rows.append((label, f"{slowest:,.0f}", at_most(slowest, target)))
    print_targets(rows)


if __name__ == "__main__":
    run(main())
