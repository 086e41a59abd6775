"""Requests that are heavy for what they set off, rather than for their size.

Each is measured as in `largest`, until its work is done. Then come the largest inputs of the
doors that OpenAPI does not describe, the SMTP ingress and the console. Last come ordinary sends
beside 1,000 lanes of waiting mail, each for another choice of providers.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from itertools import combinations, islice
from urllib.parse import urlencode

import httpx

from benchmarks.harness import messages, report
from benchmarks.harness.load import HttpClient, as_json, http_request, send_all, smtp_request
from benchmarks.harness.processes import free_port
from benchmarks.harness.service import Service, mailsvc, smtp_url
from benchmarks.harness.sink import Sink, smtp_sink
from benchmarks.largest import SENDS, TARGET_SENDS, Try, measure, seconds_a_send

#: Prepares the service, and gives a path, a body, and how many emails that request sends.
Case = Callable[[Service], Awaitable[tuple[str, object, int]]]

_TO = {"from": messages.SENDER, "to": "ada@example.org", "subject": "Hello"}
_NOTE = {"topic": "news", "title": "Hello"}


def _just(path: str, body: object, emails: int = 0) -> Case:
    async def case(_: Service) -> tuple[str, object, int]:
        return path, body, emails

    return case


async def _preview(service: Service) -> tuple[str, object, int]:
    for person in range(100):
        rules = [{"topic": f"t{person}-{n}", "digest": "daily"} for n in range(500)]
        await service.call("PUT", f"/recipients/r{person}", {"email": f"r{person}@example.org"})
        await service.call("PUT", f"/recipients/r{person}/preferences", {"rules": rules})
    return "/notifications/preview", {**_NOTE, "to": [f"r{n}" for n in range(100)]}, 0


async def _digest(service: Service) -> tuple[str, object, int]:
    await service.call("PUT", "/recipients/bo", {"email": "bo@example.org"})
    await service.call("PUT", "/topics/slow", {"channels": ["email"], "digest": {"every": "1h"}})
    for _ in range(50):
        body = {**_NOTE, "topic": "slow", "to": "bo", "data": {"many": [{}] * 85_000}}
        await service.call("POST", "/notifications", body)
    while (await service.call("GET", "/notifications?status=routing"))["data"]:
        await asyncio.sleep(0.1)
    return "/topics/slow", {"channels": ["email"]}, 1


async def _rendering(service: Service) -> tuple[str, object, int]:
    await service.call("PUT", "/templates/long", {"text": "{{ 'word ' * 980000 }}"})
    return "/emails/batch", [{**_TO, "template": {"id": "long"}}] * 100, 0


_GROUPS = [f"g{number}" for number in range(1000)]
_CASES = {
    "100 times 16 kB of unclosed tags": _just(
        "/emails/batch", [{**_TO, "html": "<a><b>" * 2700}] * 100, 100
    ),
    "3.9 MB of {} as data": _just(
        "/notifications", {**_NOTE, "to": "ada", "data": {"many": [{}] * 975_000}}
    ),
    "8 names of 96,000 characters": _just(
        "/emails/batch", [{**_TO, "to": "é, " * 32_000 + "<ada@example.org>", "text": "Hi"}] * 8, 8
    ),
    "a 10 MB file as a list of bytes": _just(
        "/emails", {**_TO, "attachments": [{"content": [77] * 9_900_000}]}, 1
    ),
    "200 recipients of 1,000 groups": _just(
        "/notifications", {**_NOTE, "to": [{"id": f"p{n}", "groups": _GROUPS} for n in range(200)]}
    ),
    "1,000 recipients of 16 kB of data": _just(
        "/notifications",
        {**_NOTE, "to": [{"id": f"q{n}", "data": {"bio": "é " * 5300}} for n in range(1000)]},
    ),
    "a 29 MB file in base64": _just(
        "/emails", {**_TO, "attachments": [{"content": "TWFp" * 9_700_000}]}, 1
    ),
    "a preview of 100 with 500 rules each": _preview,
    "a digest of 50 with the most data": _digest,
    "a batch that renders 4.9 MB each": _rendering,
}
_HEAD = f"From: {messages.SENDER}\r\nSubject: Hello\r\n".encode()
_RELAYED = {
    "39 MB by SMTP": _HEAD + b"\r\n" + (b"TWFp" * 19 + b"\r\n") * 500_000,
    "13,000,000 lines by SMTP": _HEAD + b"\r\n" + b"a\r\n" * 13_000_000,
    "30,000 headers by SMTP": _HEAD + b"X-A: a\r\n" * 30_000 + b"\r\nHi\r\n",
}
_EMAILS = 114
_CSRF_TOKEN = re.compile(r'name="_csrf_token" value="([^"]+)"')


async def stalls(service: Service, sink: Sink, a_send: float) -> list[report.Row]:
    rows = []
    for name, case in _CASES.items():
        path, body, emails = await case(service)
        method = "PUT" if path.startswith("/topics") else "POST"
        arrived = sink.wait_for(sink.received() + emails)
        request = http_request(method, path, service.admin_key, as_json(body))
        found = await measure(service, name, request, arrived)
        rows.append(_row(found, a_send))
    return rows


async def ingress_stalls(
    service: Service, port: int, sink: Sink, a_send: float
) -> list[report.Row]:
    rows = []
    for name, content in _RELAYED.items():
        arrived = sink.wait_for(sink.received() + 1)
        found = await measure(service, name, smtp_request(0, content), arrived, smtp_port=port)
        rows.append(_row(found, a_send))
    return rows


async def console_stall(service: Service, a_send: float) -> report.Row:
    """Saves the largest template that the editor's form can carry."""
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{service.port}") as browser:
        page = await browser.get("/admin/sign-in")
        token = {"_csrf_token": _CSRF_TOKEN.findall(page.text)[0]}
        await browser.post("/admin/sign-in", data={"key": service.admin_key, **token})
        token = {"_csrf_token": _CSRF_TOKEN.findall((await browser.get("/admin/settings")).text)[0]}
        cookies = "; ".join(f"{name}={value}" for name, value in browser.cookies.items())
    form = urlencode({"name": "big", "html": "<p>Wörds, words</p>" * 250_000, **token}).encode()
    head = (
        f"POST /admin/new-template HTTP/1.1\r\nHost: 127.0.0.1\r\nCookie: {cookies}\r\n"
        f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(form)}\r\n\r\n"
    )
    found = await measure(service, "a 5 MB template in the console", (head.encode(), form))
    return _row(found, a_send)


def _row(found: Try, a_send: float) -> report.Row:
    stall = found.stall / a_send
    figure = f"{found.status}; {found.peak_mb:.0f} MB; a stall of {stall:.0f} sends"
    return found.field, figure, report.at_most(stall, TARGET_SENDS)


async def beside_lanes(port: int, sink: Sink, lanes: int) -> float:
    """The seconds that ordinary sends take."""
    async with mailsvc(smtp_url(port)) as service, HttpClient.many(service.port) as clients:
        names = [f"p{number}" for number in range(13)]
        for name in names:
            spec = {"host": "127.0.0.1", "port": port, "tls": "none"}
            await service.call("PUT", f"/providers/{name}", spec)
        later = {"scheduled_at": "2040-01-01T00:00:00Z"}
        choices = islice(combinations(names, 6), lanes)
        await send_all(clients, [service.single(0, providers=each, **later) for each in choices])
        expected, started = sink.received() + SENDS, time.monotonic()
        await send_all(clients, [service.single(number) for number in range(SENDS)])
        return await sink.wait_for(expected) - started


async def main() -> None:
    report.arguments(__doc__).parse_args()
    with smtp_sink(expect=3 * SENDS + _EMAILS) as sink:
        port = free_port()
        ingress = {"SMTP_LISTEN": f"127.0.0.1:{port}", "SMTP_TRUST": "127.0.0.0/8"}
        settings = {"FROM": messages.SENDER, **ingress}
        async with mailsvc(smtp_url(sink.port), settings=settings) as service:
            a_send = await seconds_a_send(service, sink)
            rows = await stalls(service, sink, a_send)
            rows += await ingress_stalls(service, port, sink, a_send)
            rows.append(await console_stall(service, a_send))
        ratio = await beside_lanes(sink.port, sink, 1000) / await beside_lanes(sink.port, sink, 0)
    rows.append(("a send beside 1,000 lanes, to one alone", f"{ratio:.2f}", ""))
    report.print_targets(rows)


if __name__ == "__main__":
    report.run(main())
