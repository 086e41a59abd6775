"""How well mailsvc uses the connections to an HTTPS API, and what the unused kinds cost.

The API is a server on loopback that speaks TLS, and answers each request after 50 ms.
"""

import asyncio
import json
import os
import re
import ssl
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trustme

from benchmarks.harness.processes import BenchmarkError, scratch_folder
from benchmarks.harness.recorder import recording_server
from benchmarks.harness.report import (
    Row,
    arguments,
    at_least,
    at_most,
    print_targets,
    run,
    steady_rate,
)
from benchmarks.harness.service import mailsvc, smtp_url

_DELAY = 0.05
_KEY = {"api_key": "benchmark"}
#: For each kind: its settings, and the status by which it accepts a message.
_KINDS = {
    "ses_api": ({"region": "eu-west-1", "access_key_id": "A", "secret_access_key": "secret"}, 200),
    "microsoft_graph": ({"mailbox": "shop@example.com"}, 202),
    "mailgun_api": ({"domain": "example.com", **_KEY}, 200),
    "postmark_api": ({"server_token": "benchmark"}, 200),
    "sendgrid_api": (_KEY, 202),
    "resend_api": (_KEY, 200),
}
#: One body that suits every vendor, and the token endpoint.
_BODY = json.dumps(dict.fromkeys(("MessageId", "MessageID", "id", "access_token"), "a1")).encode()
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_MEMORY = """
import psutil, mailsvc.service.mail_service
from mailsvc.providers.kinds import find_kind
find_kind("smtp")
before = psutil.Process().memory_info().rss
for kind in {kinds}:
    find_kind(kind)
print((psutil.Process().memory_info().rss - before) / 1e6)
"""


@asynccontextmanager
async def _api(status: int, tls: ssl.SSLContext, arrivals: list[float]) -> AsyncIterator[str]:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(_LENGTH.findall(head)[0]))
                is_mail = not head.startswith(b"POST /token")
                if is_mail:
                    arrivals.append(time.monotonic())
                    await asyncio.sleep(_DELAY)
                reply = b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n%b"
                writer.write(reply % (status if is_mail else 200, len(_BODY), _BODY))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def connections_used(kind: str, tls: ssl.SSLContext, seconds: int, connections: int) -> Row:
    (settings, status), arrivals = _KINDS[kind], []
    count = connections * (4 + round(seconds / _DELAY))
    async with _api(status, tls, arrivals) as url, mailsvc("") as service:
        fields = {"kind": kind, "base_url": url, "connections": connections, "rate": "off"}
        if kind == "microsoft_graph":
            fields["oauth2"] = {"token_url": f"{url}/token", "client_id": "a", "client_secret": "b"}
        await service.call("PUT", "/providers/api", fields | settings)
        async with service.paused():
            await service.fill(range(count))
        deadline = time.monotonic() + 30 + 10 * seconds
        while len(arrivals) < count:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"only {len(arrivals)} of {count} messages arrived")
            await asyncio.sleep(0.1)
    rate, allowed = steady_rate(arrivals, skip=4 * connections), connections / _DELAY
    return (
        f"{kind}: share of what {connections} connections allow",
        f"{rate / allowed:.3f} ({rate:.0f} of {allowed:.0f} a second)",
        at_least(rate / allowed, 0.9),
    )


async def unused_kinds() -> list[Row]:
    async with recording_server() as server, mailsvc(smtp_url(server.port)) as service:
        await service.fill([0])
        await server.wait_for(1)
        await asyncio.sleep(2)
        idle = service.usage().resident_mb
    # Only the console's settings page and the OpenAPI document list the kinds.
    listing = float(
        subprocess.check_output([sys.executable, "-c", _MEMORY.format(kinds=list(_KINDS))])
    )
    return [
        ("idle, after one email by SMTP, MB", f"{idle:.0f}", at_most(idle, 120)),
        ("added by listing the six kinds, MB", f"{listing:.1f}", at_most(listing, 1)),
    ]


def _certify(folder: Path) -> tuple[ssl.SSLContext, Path]:
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return tls, folder / "ca.pem"


async def main() -> None:
    parser = arguments(
        __doc__, seconds=(5, "length of each measurement"), connections=(8, "to the API")
    )
    parser.add_argument("--kinds", nargs="+", choices=list(_KINDS), default=list(_KINDS))
    options = parser.parse_args()
    with scratch_folder() as folder:
        tls, authority = _certify(folder)
        os.environ |= {"SSL_CERT_FILE": str(authority), "no_proxy": "127.0.0.1"}
        rows = [
            await connections_used(kind, tls, options.seconds, options.connections)
            for kind in options.kinds
        ]
    print_targets([*rows, *await unused_kinds()])


if __name__ == "__main__":
    run(main())
