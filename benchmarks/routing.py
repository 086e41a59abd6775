"""How fast a large group is routed, in how much memory, and what a `high` email waits meanwhile.

Each member gets an email from the built-in template, and an inbox item. That mail is `bulk` and
`bulk` is paused, so that routing is timed alone. For the small group it is then resumed, which
times the delivery of the very same mail. Each size has a fresh service and a warm-up.
"""

import asyncio
import json
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from statistics import median

from benchmarks.harness import messages
from benchmarks.harness.load import HttpClient
from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.recorder import Recorder, recording_server
from benchmarks.harness.report import (
    arguments,
    at_least,
    at_most,
    percentile,
    print_table,
    print_targets,
    progress,
    run,
)
from benchmarks.harness.service import Service, mailsvc, smtp_url

_WARM_UP = 200
_BETWEEN_PROBES = 0.1
_LONGEST_SECONDS = 600


@dataclass(frozen=True)
class Turn:
    size: int
    seconds: float
    peak_mb: float
    high_ms: list[float]  # from the request to the arrival
    delivered: float | None  # a second

    @property
    def routed(self) -> float:
        return self.size / self.seconds


def add_group(
    service: Service, group: str, size: int, data: Callable[[int], object] | None = None
) -> None:
    """Straight into the database, since this is not what is measured."""
    ids = [f"{group}-{number}" for number in range(size)]
    with (
        closing(sqlite3.connect(service.data_dir / "mailsvc.db", timeout=30)) as database,
        database,
    ):
        database.executemany(
            "INSERT INTO mailsvc_recipients (id, email, email_key, data, created_at, updated_at) "
            "VALUES (?1, ?2, ?2, ?3, 0, 0)",
            (
                (id, f"{id}@example.org", json.dumps(data(number)) if data else None)
                for number, id in enumerate(ids)
            ),
        )
        database.executemany(
            "INSERT INTO mailsvc_memberships (group_name, recipient_id) VALUES (?, ?)",
            ((group, id) for id in ids),
        )


async def declare_topic(service: Service) -> None:
    built_in = await service.call("GET", "/templates/notification")
    parts = {part: built_in[part] for part in ("subject", "html", "text")}
    await service.call("PUT", "/templates/bulletin", parts | {"priority": "bulk"})
    await service.call("PUT", "/topics/news", {"template": "bulletin", "from": messages.SENDER})


async def route(service: Service, group: str, size: int) -> float:
    """The seconds until everyone in the group has been routed."""
    fields = {"topic": "news", "to": [{"group": group}], "title": "Our opening hours have changed"}
    fields |= {"body": "From Monday we open at eight. " * 10, "url": "https://example.com/hours"}
    started = time.monotonic()
    id = (await service.call("POST", "/notifications", fields))["id"]
    while (await service.call("GET", "/notifications?status=routing"))["data"]:
        if time.monotonic() - started > _LONGEST_SECONDS:
            raise BenchmarkError(f"routing took over {_LONGEST_SECONDS} s")
        await asyncio.sleep(0.1)
    seconds = time.monotonic() - started
    counts = (await service.call("GET", f"/notifications/{id}"))["counts"]
    if counts != {"queued": size, "sent": size}:
        raise BenchmarkError(f"each of {size} should have an email and an inbox item: {counts}")
    return seconds


async def probe(service: Service, recorder: Recorder, until: asyncio.Task[float]) -> list[float]:
    waits = []
    async with HttpClient.connect(service.port) as client:
        for number in count():
            started = time.monotonic()
            await client.send(service.single(number, priority="high"))
            waits.append((await recorder.arrival_of(messages.recipient(number)) - started) * 1000)
            if (await asyncio.wait([until], timeout=_BETWEEN_PROBES))[0]:
                break
    return waits


async def take_turn(size: int, *, deliver: bool) -> Turn:
    warm_up, delivered = min(_WARM_UP, size), None
    settings = {"PUBLIC_URL": "https://mail.example.com"}
    async with (
        recording_server() as recorder,
        mailsvc(smtp_url(recorder.port), settings=settings) as service,
    ):
        add_group(service, "warm", warm_up)
        add_group(service, "all", size)
        await declare_topic(service)
        await service.call("POST", "/queue/pause", {"priority": "bulk"})
        await route(service, "warm", warm_up)
        os.sync()
        routing = asyncio.create_task(route(service, "all", size))
        waits = await probe(service, recorder, routing)
        seconds, peak = await routing, service.usage().proportional_peak_mb
        if deliver:
            started = time.monotonic()
            await service.call("POST", "/queue/resume")
            finished = await recorder.wait_for(len(waits) + warm_up + size)
            delivered = (warm_up + size) / (finished - started)
    return Turn(size, seconds, peak, waits, delivered)


def print_results(small: Turn, large: Turn) -> None:
    print_table(
        ("group", "seconds", "routed /s", "delivered /s", "peak MB", "high ms: median", "99th"),
        [
            (
                f"{turn.size:,}",
                f"{turn.seconds:,.1f}",
                f"{turn.routed:,.0f}",
                f"{turn.delivered:,.0f}" if turn.delivered else "",
                f"{turn.peak_mb:,.0f}",
                f"{median(turn.high_ms):,.0f}",
                f"{percentile(turn.high_ms, 99):,.0f}",
            )
            for turn in (small, large)
        ],
    )
    assert small.delivered
    pace, slowing = large.routed / small.delivered, small.routed / large.routed
    growth, wait = large.peak_mb / small.peak_mb, percentile(large.high_ms, 99)
    print_targets(
        [
            ("routing, to delivery", f"{pace:.2f}", at_least(pace, 1)),
            (
                "time for each member, large group to small",
                f"{slowing:.2f}",
                at_most(slowing, 1.25),
            ),
            ("peak memory, large group to small", f"{growth:.2f}", at_most(growth, 1.2)),
            ("a high email meanwhile, 99th percentile, ms", f"{wait:,.0f}", at_most(wait, 250)),
        ]
    )


async def main() -> None:
    size = arguments(__doc__, size=(100_000, "members of the large group")).parse_args().size
    progress("the small group, a tenth of the size")
    small = await take_turn(max(size // 10, 1), deliver=True)
    progress("the large group")
    print_results(small, await take_turn(size, deliver=False))


if __name__ == "__main__":
    run(main())
