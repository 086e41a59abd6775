"""How long the largest request of each route holds up all others, and the memory that it takes.

The requests are built from the OpenAPI document: each field of each route's example is grown to
40 MB, and then shrunk until the route takes it. Refusals are measured too. A stall is the longest
wait for `/healthz` meanwhile, counted in the processor time of ordinary sends in the same run.

The service runs under a cap on its memory. Its queue is paused, so nothing goes to a host that an
example names.
"""

import asyncio
import re
import resource
import time
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from benchmarks.harness import messages, report
from benchmarks.harness.growing import Grow, ways_to_grow
from benchmarks.harness.load import (
    Client,
    HttpClient,
    RefusedError,
    Request,
    SmtpClient,
    as_json,
    http_request,
    send_all,
)
from benchmarks.harness.processes import MB, BenchmarkError
from benchmarks.harness.service import Service, mailsvc, smtp_url
from benchmarks.harness.sink import Sink, smtp_sink

TARGET_SENDS = 50
SENDS = 2000
_SIZES = (39 * MB, 8 * MB, 4 * MB, 1 * MB, 240_000, 90_000, 15_000, 1000)
#: These would let the service connect to a host that a request names.
_LEFT_OUT = ("POST /mail/test", "POST /queue/resume")


@dataclass(frozen=True)
class Try:
    field: str
    size: int
    status: int
    stall: float
    peak_mb: float  # above what the service held before


async def seconds_a_send(service: Service, sink: Sink) -> float:
    before = service.usage().cpu_seconds
    async with HttpClient.many(service.port) as clients:
        await send_all(clients, [service.single(number) for number in range(SENDS)])
    await sink.wait_for(SENDS)
    return (service.usage().cpu_seconds - before) / SENDS


async def measure(
    service: Service,
    field: str,
    request: Request,
    then: Awaitable[object] | None = None,
    *,
    smtp_port: int | None = None,
) -> Try:
    """Watches until the request is answered, and `then` is done. It is SMTP with `smtp_port`."""

    async def status_of(client: Client) -> int:
        try:
            await client.send(request)
        except RefusedError as refusal:
            if refusal.status >= 500 and not smtp_port:
                raise BenchmarkError(f"{field}: {refusal}") from None
            return refusal.status
        finally:
            if then:
                await then
        return 200

    # Starts the kernel's record of the peak again.
    Path(f"/proc/{service.pids[0]}/clear_refs").write_text("5")
    before = _megabytes(service, "VmRSS")
    door = SmtpClient.connect(smtp_port) if smtp_port else HttpClient.connect(service.port)
    async with door as client, HttpClient.connect(service.port) as prober:
        answer, stall = asyncio.create_task(status_of(client)), 0.0
        while not answer.done():
            started = time.monotonic()
            await prober.send(http_request("GET", "/healthz", ""))
            stall = max(stall, time.monotonic() - started)
            await asyncio.sleep(0.002)
    peak = max(0.0, _megabytes(service, "VmHWM") - before)
    return Try(field, sum(map(len, request)), answer.result(), stall, peak)


def _megabytes(service: Service, name: str) -> float:
    status = Path(f"/proc/{service.pids[0]}/status").read_text()
    return int(status.partition(f"{name}:")[2].split()[0]) * 1024 / MB


def bodies(grow: Grow) -> Iterator[bytes]:
    """From the largest down, without repeats."""
    last = b""
    for size in _SIZES:
        if (body := msgspec.json.encode(grow(size))) != last and len(body) <= 40 * 2**20:
            yield (last := body)


async def tries_by_route(service: Service, only: str) -> dict[str, list[Try]]:
    document = await service.call("GET", "/openapi.json")
    await service.call("PUT", "/recipients/ada", {"email": "ada@example.com"})
    token = (await service.call("POST", "/recipients/ada/tokens", {}))["token"]
    ids = {"emails": (await service.call("POST", "/emails", messages.message(0)))["id"]}
    ids["api-keys"] = (await service.call("POST", "/api-keys", {"name": "ada"}))["id"]
    hook = {"endpoint": "https://example.com/", "events": ["email.sent"]}
    ids["webhooks"] = (await service.call("POST", "/webhooks", hook))["id"]
    found: dict[str, list[Try]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route, section = f"{method.upper()} {path}", path.split("/")[1]
            if "requestBody" not in operation or route in _LEFT_OUT or not re.search(only, route):
                continue
            report.progress(route)
            # An earlier route may have changed these.
            await service.call("PUT", "/templates/ada", {"subject": "Hi", "html": "<p>Hi</p>"})
            await service.call("POST", "/queue/pause")
            [media] = operation["requestBody"]["content"].values()
            address = re.sub(r"\{\w+\}", ids.get(section, "ada"), path)
            key = token if section == "me" else service.admin_key
            schemas = document["components"]["schemas"]
            for field, grow in ways_to_grow(media["schema"], media.get("example"), schemas):
                for body in bodies(grow):
                    request = http_request(method.upper(), address, key, body)
                    found.setdefault(route, []).append(await measure(service, field, request))
                    if found[route][-1].status == 200:
                        break
            if "example" in media:
                # For a route whose fields are all short, nothing larger is valid.
                request = http_request(method.upper(), address, key, as_json(media["example"]))
                found[route].append(await measure(service, "its example", request))
    return found


async def main() -> None:
    parser = report.arguments(__doc__, cap=(1500, "megabytes that the service may allocate"))
    parser.add_argument("--only", default="", metavar="PATTERN", help="the routes that match it")
    given = parser.parse_args()
    with smtp_sink(expect=SENDS) as sink:
        settings = {"FROM": messages.SENDER}
        async with mailsvc(smtp_url(sink.port), settings=settings) as service:
            psutil.Process(service.pids[0]).rlimit(resource.RLIMIT_DATA, (given.cap * MB,) * 2)
            a_send = await seconds_a_send(service, sink)
            await service.call("POST", "/queue/pause")
            found = await tries_by_route(service, given.only)
    print(f"{sum(map(len, found.values())):,} requests. A send takes {a_send * 1000:.2f} ms.\n")
    rows = []
    for route, tries in found.items():
        worst = max(tries, key=lambda each: each.stall)
        rows.append(
            (
                route,
                f"{max((each.size for each in tries if each.status == 200), default=0):,}",
                f"{max(each.peak_mb for each in tries):.0f}",
                f"{worst.stall / a_send:.0f}",
                f"{worst.field.lstrip('.')} of {worst.size:,}: {worst.status}",
                report.at_most(worst.stall / a_send, TARGET_SENDS),
            )
        )
    report.print_table(("route", "most bytes", "added MB", "stall in sends", "by", "target"), rows)


if __name__ == "__main__":
    report.run(main())
