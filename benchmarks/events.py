"""Providers' events a second, beside the rate at which the same process sent their mail.

32 clients submit messages, which go on to smtp-sink. They then post a signed `delivered` event
for each. An event is answered once it is applied and on disk.

SES is left out, because its certificate can come only from Amazon's own host.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from time import time
from typing import Any

from benchmarks.harness.load import HttpClient, Request, http_request, send_all
from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.report import arguments, at_least, print_table, progress, run, spread
from benchmarks.harness.service import CONNECTIONS, Service, mailsvc
from benchmarks.harness.sink import smtp_sink
from tests.support.vendor_events import SETTINGS, payload, sign

_PUBLIC_URL = "https://mail.example.com"
_WARM_UP = 200


@dataclass(frozen=True)
class Case:
    label: str
    vendor: str
    #: Whether events carry our id, as for mail sent by API, or only the Message-ID.
    has_our_id: bool
    batch: int = 1


CASES = (
    Case("Mailgun, by our id", "mailgun", True),
    Case("Mailgun, by Message-ID", "mailgun", False),
    Case("Resend, by our id", "resend", True),
    Case("SendGrid, 200 a request, by Message-ID", "sendgrid", False, 200),
)


async def take_turn(case: Case, count: int) -> tuple[float, float]:
    """Messages a second, and events a second."""
    total = _WARM_UP + count
    with smtp_sink(expect=total) as sink:
        async with mailsvc("", settings={"PUBLIC_URL": _PUBLIC_URL}) as service:
            server = {"host": "127.0.0.1", "port": sink.port, "tls": "none"}
            await service.call("PUT", "/providers/vendor", server | {"connections": CONNECTIONS})
            async with HttpClient.many(service.port) as clients:
                await send_all(clients, map(service.single, range(_WARM_UP)))
                await sink.wait_for(_WARM_UP)
                sending = await send_all(clients, map(service.single, range(_WARM_UP, total)))
                last_arrival = await sink.wait_for(total)
                emails, path = await _emails(service), await _become(service, case.vendor, server)
                await send_all(clients, _posts(case, path, emails[:_WARM_UP]))
                posts = list(_posts(case, path, emails[_WARM_UP:]))
                os.sync()
                posting = await send_all(clients, posts)
            applied = service.number(
                "SELECT count(*) FROM mailsvc_emails WHERE last_event = 'delivered'"
            )
    if applied != total:
        raise BenchmarkError(f"{applied} of {total} events were applied")
    return count / (last_arrival - sending.started), count / (posting.finished - posting.started)


async def _become(service: Service, vendor: str, server: dict[str, Any]) -> str:
    """Makes the provider a vendor's preset, and gives the path of its events URL.

    It sends as plain SMTP, because a preset signs in and smtp-sink cannot answer that.
    """
    fields = {"kind": vendor, "username": "user", "password": "password", **SETTINGS[vendor]}
    await service.call("PUT", "/providers/vendor", server | fields)
    url: str = (await service.call("GET", "/providers/vendor/events-url"))["url"]
    return url.removeprefix(_PUBLIC_URL)


async def _emails(service: Service) -> list[dict[str, Any]]:
    emails: list[dict[str, Any]] = []
    after = ""
    while page := (await service.call("GET", f"/emails?limit=100{after}"))["data"]:
        emails += page
        after = f"&after={page[-1]['id']}"
    return emails


def _posts(case: Case, path: str, emails: Sequence[dict[str, Any]]) -> Iterator[Request]:
    for start in range(0, len(emails), case.batch):
        events = [
            payload(
                case.vendor,
                "delivered",
                email["to"][0],
                ours=email["id"] if case.has_our_id else None,
                theirs=f"theirs-{email['id']}",
                header=email["message_id"],
            )
            for email in emails[start : start + case.batch]
        ]
        post = sign(case.vendor, events if case.batch > 1 else events[0], round(time() * 1000))
        head, body = http_request("POST", path, "", post.body)
        signature = "".join(f"{name}: {value}\r\n" for name, value in post.headers.items())
        yield head.removesuffix(b"\r\n") + f"{signature}\r\n".encode(), body


async def main() -> None:
    parser = arguments(
        __doc__, count=(2000, "messages and events a turn"), rounds=(2, "turns each")
    )
    options = parser.parse_args()
    turns: dict[Case, list[tuple[float, float]]] = {case: [] for case in CASES}
    for number in range(1, options.rounds + 1):
        for case, taken in turns.items():
            taken.append(await take_turn(case, options.count))
            progress(f"round {number}: {case.label}: {taken[-1][1]:,.0f} a second")
    print(f"{options.count:,} messages, {os.cpu_count()} cores, rounds: {options.rounds}\n")
    rows = []
    for case, taken in turns.items():
        sent, posted = zip(*taken, strict=True)
        ratios = [events / messages for messages, events in taken]
        verdict = at_least(median(ratios), 1)
        rows.append((case.label, spread(sent), spread(posted), spread(ratios, 2), verdict))
    print_table(("", "sent /s", "events /s", "ratio", "target"), rows)


if __name__ == "__main__":
    run(main())
