"""The processor time that indexing an email for search takes, to that of the whole send."""

import time

from benchmarks.harness import messages, report
from benchmarks.harness.processes import scratch_folder
from benchmarks.harness.service import mailsvc, smtp_url
from benchmarks.harness.sink import smtp_sink
from benchmarks.largest import SENDS, seconds_a_send
from mailsvc import MailService


async def seconds_an_entry(url: str, count: int) -> float:
    with scratch_folder() as folder:
        database = f"sqlite:///{folder}/mailsvc.db"
        service = MailService(data_dir=folder, database_url=database, smtp_url=url, worker=False)
        async with service as mail:
            await mail.parts.search_indexer.stop()
            for start in range(0, count, 100):
                await mail.send_batch([messages.message(start + n) for n in range(100)])
            started = time.process_time()
            await mail.parts.search_indexer.catch_up()
            return (time.process_time() - started) / count


async def main() -> None:
    given = report.arguments(__doc__, rounds=(3, "turns each")).parse_args()
    shares = []
    for _ in range(given.rounds):
        with smtp_sink(expect=SENDS) as sink:
            async with mailsvc(smtp_url(sink.port)) as service:
                a_send = await seconds_a_send(service, sink)
            shares.append(100 * await seconds_an_entry(smtp_url(sink.port), 10_000) / a_send)
    verdict = report.at_most(max(shares), 10)
    report.print_targets([("indexing, in percent of a send", report.spread(shares, 1), verdict)])


if __name__ == "__main__":
    report.run(main())
