"""Milliseconds from submission to arrival, one message at a time.

First on an idle mailsvc and an idle Postfix, which take turns. Then for `high` mail, while
mailsvc delivers a backlog of `bulk` as fast as it can. Connections are already open throughout.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack

from benchmarks import postfix
from benchmarks.contenders import tuned_postfix
from benchmarks.harness import messages
from benchmarks.harness.history import add_waiting
from benchmarks.harness.load import Client, HttpClient, Request, SmtpClient, smtp_request
from benchmarks.harness.messages import recipient
from benchmarks.harness.processes import BenchmarkError, scratch_folder
from benchmarks.harness.recorder import Recorder, recording_server
from benchmarks.harness.report import Row, arguments, at_most, percentile, print_targets, run
from benchmarks.harness.service import mailsvc, smtp_url

_WARM_UP = 20
# Long enough for the last message's bookkeeping to end, so that the next finds the service idle.
_PAUSE_SECONDS = 0.02
_PERCENTILES = {"median": 50, "99th percentile": 99}


async def _journey_ms(client: Client, request: Request, server: Recorder, number: int) -> float:
    await asyncio.sleep(_PAUSE_SECONDS)
    started = time.monotonic()
    await client.send(request)
    return (await server.arrival_of(recipient(number)) - started) * 1000


async def idle(count: int) -> tuple[list[float], list[float]]:
    """mailsvc's times and Postfix's. The latter are empty if Postfix can't run here."""
    ours, theirs = [], []
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(recording_server())
        service = await stack.enter_async_context(mailsvc(smtp_url(server.port)))
        smtp = None
        if not postfix.missing():
            relay = stack.enter_context(tuned_postfix(server.port))
            smtp = await stack.enter_async_context(SmtpClient.connect(relay.port))
        http = await stack.enter_async_context(HttpClient.connect(service.port))
        for number in range(0, 2 * (_WARM_UP + count), 2):
            ours.append(await _journey_ms(http, service.single(number), server, number))
            if smtp:
                request = smtp_request(number + 1, messages.mime(number + 1))
                theirs.append(await _journey_ms(smtp, request, server, number + 1))
    return ours[_WARM_UP:], theirs[_WARM_UP:]


async def behind_bulk(count: int, bulk: int) -> tuple[list[float], int]:
    """The times of `high` mail, and how many `bulk` arrived meanwhile."""
    times = []
    with scratch_folder() as folder:
        await add_waiting(folder / "waiting.db", bulk)
        async with (
            recording_server() as server,
            mailsvc(smtp_url(server.port), database=folder / "waiting.db") as service,
            HttpClient.connect(service.port) as http,
        ):
            for number in range(_WARM_UP + count):
                request = service.single(number, priority="high")
                times.append(await _journey_ms(http, request, server, number))
            delivered = len(server.arrived) - len(times)
    if delivered >= bulk:
        raise BenchmarkError("the bulk mail ran out before the end: raise --bulk or lower --count")
    return times[_WARM_UP:], delivered


def _compared(
    measure: str, times: Sequence[float], baseline: Sequence[float], factor: int
) -> list[Row]:
    rows = []
    for name, percent in _PERCENTILES.items():
        figure, verdict = percentile(times, percent), ""
        if baseline:
            verdict = at_most(round(figure, 2), round(factor * percentile(baseline, percent), 2))
        rows.append((f"{measure}, {name}, ms", f"{figure:.2f}", verdict))
    return rows


async def main() -> None:
    options = arguments(
        __doc__, count=(400, "messages timed in each case"), bulk=(100_000, "bulk emails waiting")
    ).parse_args()
    ours, theirs = await idle(options.count)
    urgent, delivered = await behind_bulk(options.count, options.bulk)
    print("The targets: idle, no slower than Postfix; `high`, within 10 times the idle figure.\n")
    print_targets(
        [
            *(_compared("Postfix, idle", theirs, [], 1) if theirs else []),
            *_compared("mailsvc, idle", ours, theirs, 1),
            *_compared(f"high behind {options.bulk:,} bulk", urgent, ours, 10),
            ("bulk delivered meanwhile", f"{delivered:,}", ""),
        ]
    )
    if reason := postfix.missing():
        print(f"NOT MEASURED: Postfix: {reason}")


if __name__ == "__main__":
    run(main())
