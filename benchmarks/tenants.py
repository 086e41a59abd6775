"""Many customers on one service: importing people, tenants with mail waiting, and the figures."""

import statistics
import subprocess
import time

from benchmarks.harness import messages, report
from benchmarks.harness.history import fill_history
from benchmarks.harness.load import HttpClient, as_json, http_request, send_all
from benchmarks.harness.processes import environment, free_port, python, scratch_folder
from benchmarks.harness.service import Service, mailsvc, smtp_url
from benchmarks.harness.sink import Sink, smtp_sink

_WARM_UP = 200
_QUERIES = ("by=day", "by=hour", "by=template", "by=provider", "by=tenant", "by=template&tenant=t7")


async def time_sends(service: Service, sink: Sink, count: int, **fields: object) -> float:
    """The seconds until that many emails have arrived, after a warm-up."""
    async with HttpClient.many(service.port) as clients:
        for size in (_WARM_UP, count):
            expected = sink.received() + size
            span = await send_all(clients, [service.single(n, **fields) for n in range(size)])
            seconds = await sink.wait_for(expected) - span.started
    return seconds


async def import_to_sends(people: int, sends: int) -> float:
    """The import is the whole command, into a running service's database."""
    with smtp_sink(expect=_WARM_UP + sends) as sink, scratch_folder() as folder:
        settings = {"SECRET_KEY": "s" * 32, "DATABASE_URL": f"sqlite:///{folder}/mailsvc.db"}
        async with mailsvc(smtp_url(sink.port), settings=settings) as service:
            sending = await time_sends(service, sink, sends)
            rows = (
                f"u{n},{messages.recipient(n)},Reader {n},en,Europe/Berlin,plan{n % 3}"
                for n in range(people)
            )
            (folder / "people.csv").write_text(
                "\n".join(["id,email,name,locale,timezone,groups", *rows])
            )
            env = environment({f"MAILSVC_{name}": value for name, value in settings.items()})
            started = time.monotonic()
            command = python("mailsvc", "import", "recipients", folder / "people.csv")
            subprocess.run(command, env=env, cwd=folder, check=True, capture_output=True)
            importing = time.monotonic() - started
    report.progress(f"{people:,} imported in {importing:.2f} s; {sends:,} sent in {sending:.2f} s")
    return importing / sending


async def sends_beside(tenants: int, sends: int) -> float:
    """Each of the tenants has used up its rate, and has two emails parked."""
    with smtp_sink(expect=_WARM_UP + sends + tenants) as sink:
        async with mailsvc(smtp_url(sink.port)) as service:
            async with HttpClient.many(service.port, 8) as clients:
                key, body = service.admin_key, as_json({"rate": "1/d"})
                await send_all(
                    clients,
                    (http_request("PUT", f"/tenants/t{n}", key, body) for n in range(tenants)),
                )
                await send_all(
                    clients,
                    (next(service.batches(range(3), tenant=f"t{n}")) for n in range(tenants)),
                )
            await sink.wait_for(tenants)
            return await time_sends(service, sink, sends)


async def stats_milliseconds(emails: int, runs: int) -> dict[str, float]:
    report.progress(f"storing {emails:,} emails of 200 tenants")
    with scratch_folder() as folder:
        fill_history(folder / "mailsvc.db", emails, tenants=200)
        async with mailsvc(smtp_url(free_port()), database=folder / "mailsvc.db") as service:
            times: dict[str, list[float]] = {query: [] for query in _QUERIES}
            for query in _QUERIES * runs:
                started = time.perf_counter()
                await service.call("GET", f"/stats?{query}")
                times[query].append((time.perf_counter() - started) * 1000)
    return {query: statistics.median(each) for query, each in times.items()}


async def main() -> None:
    given = report.arguments(
        __doc__,
        people=(50_000, "recipients to import"),
        sends=(5000, "emails to compare with"),
        tenants=(1000, "tenants with mail waiting"),
        large=(1_000_000, "emails in the large store"),
        rounds=(3, "turns each"),
    ).parse_args()
    imports, slowdowns = [], []
    for _ in range(given.rounds):
        imports.append(await import_to_sends(given.people, given.sends))
        crowded = await sends_beside(given.tenants, given.sends)
        slowdowns.append(crowded / await sends_beside(0, given.sends))
    few, many = [await stats_milliseconds(emails, 15) for emails in (10_000, given.large)]
    ratios = {
        f"importing {given.people:,}, to {given.sends:,} sends": (imports, 1),
        f"a send beside {given.tenants:,} waiting tenants, to one alone": (slowdowns, 1.2),
        **{
            f"/stats?{q}: {many[q]:.1f} ms, to {few[q]:.1f}": ([many[q] / few[q]], 3)
            for q in _QUERIES
        },
    }
    report.print_targets(
        (name, report.spread(found, 2), report.at_most(statistics.median(found), target))
        for name, (found, target) in ratios.items()
    )


if __name__ == "__main__":
    report.run(main())
