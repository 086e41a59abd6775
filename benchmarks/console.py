"""Whether the console stays quick as mail piles up: each page, on a large store and a small one.

Both services run at once and are asked in turn, so a busy machine slows them alike. The stores hold
emails and their jobs, and nothing else.
"""

import statistics
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import lxml.html

from benchmarks.harness import report
from benchmarks.harness.history import fill_history
from benchmarks.harness.processes import BenchmarkError, free_port, scratch_folder
from benchmarks.harness.service import mailsvc, smtp_url

_TARGET = 3
#: `{email}` and `{address}` are those of the newest email.
_PATHS = {
    "overview": "/admin",
    "overview, 30 days": "/admin?span=30d",
    "emails": "/admin/emails",
    "emails, failed": "/admin/emails?status=failed",
    "search by recipient": "/admin/emails?q={address}",
    "search, no match": "/admin/emails?q=zeppelin",
    "search, no match, two letters": "/admin/emails?q=zq",
    "search, no match, a common word too": "/admin/emails?q=order+zeppelin",
    "search, no match, a number": "/admin/emails?q=31415926",
    "search, a common word": "/admin/emails?q=order",
    "figures": "/admin/stats",
    "one email": "/admin/emails/{email}",
    "queue": "/admin/queue",
    "dead letters": "/admin/queue/failed",
    "templates": "/admin/templates",
    "notifications": "/admin/notifications",
    "recipients": "/admin/recipients",
    "topics": "/admin/topics",
    "suppressions": "/admin/suppressions",
    "settings": "/admin/settings",
    "webhooks": "/admin/webhooks",
    "API keys": "/admin/keys",
    "audit log": "/admin/audit",
    "/queue/state": "/queue/state",
    "/metrics": "/metrics",
}


class Console:
    def __init__(self, client: httpx.AsyncClient, names: dict[str, str]) -> None:
        self._client = client
        self._names = names

    async def milliseconds(self, path: str) -> float:
        started = time.perf_counter()
        answer = await self._client.get(path.format_map(self._names))
        elapsed = time.perf_counter() - started
        if answer.status_code != 200:
            raise BenchmarkError(f"{path} answered {answer.status_code}")
        return elapsed * 1000


@asynccontextmanager
async def console_over(count: int) -> AsyncIterator[Console]:
    report.progress(f"storing {count:,} emails")
    with scratch_folder() as folder:
        fill_history(folder / "mailsvc.db", count)
        settings = {"DATABASE_URL": f"sqlite:///{folder / 'mailsvc.db'}"}
        # Nothing is sent, so nothing need listen on the provider's port.
        async with (
            mailsvc(smtp_url(free_port()), settings=settings) as service,
            httpx.AsyncClient(
                base_url=f"http://127.0.0.1:{service.port}",
                headers={"Authorization": f"Bearer {service.admin_key}"},
                timeout=120,
                trust_env=False,
            ) as client,
        ):
            form = lxml.html.fromstring((await client.get("/admin/sign-in")).text).forms[0]
            fields = {"_csrf_token": form.fields["_csrf_token"], "key": service.admin_key}
            await client.post("/admin/sign-in", data=fields)
            [newest] = (await service.call("GET", "/emails?limit=1"))["data"]
            yield Console(client, {"email": newest["id"], "address": newest["to"][0]})


async def compare(small: int, large: int, runs: int) -> None:
    async with AsyncExitStack() as stack:
        consoles = [await stack.enter_async_context(console_over(n)) for n in (small, large)]
        rows = []
        for name, path in _PATHS.items():
            rounds = [[await c.milliseconds(path) for c in consoles] for _ in range(runs + 1)]
            # The first round compiles the page's template.
            few, many = zip(*rounds[1:], strict=True)
            ratio = statistics.median(many) / statistics.median(few)
            verdict = report.at_most(ratio, _TARGET)
            times = (report.spread(few, 1), report.spread(many, 1))
            rows.append((name, *times, f"{ratio:.2f}", verdict))
    report.print_table(("page", f"ms at {small:,}", f"ms at {large:,}", "ratio", "target"), rows)


def main() -> None:
    given = report.arguments(
        __doc__,
        small=(10_000, "emails in the small store"),
        large=(1_000_000, "emails in the large store"),
        runs=(15, "times that each page is asked for"),
    ).parse_args()
    report.run(compare(given.small, given.large, given.runs))


if __name__ == "__main__":
    main()
