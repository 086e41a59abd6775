"""Postfix's `smtp-sink`: the cheapest place for mail to go, and where it is counted."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme

from benchmarks.harness.processes import (
    BenchmarkError,
    free_port,
    listening,
    program,
    python,
    running,
    scratch_folder,
    tail,
)

_STALL_SECONDS = 60


async def wait_for_count(received: Callable[[], int], count: int) -> float:
    """Give the time at which `count` was reached. Fail if arrivals stop short of it."""
    seen, progressed = 0, time.monotonic()
    while (now_seen := received()) < count:
        if now_seen > seen:
            seen, progressed = now_seen, time.monotonic()
        elif time.monotonic() - progressed > _STALL_SECONDS:
            raise BenchmarkError(f"only {seen} of {count} messages arrived")
        await asyncio.sleep(0.005)
    return time.monotonic()


def check_count(received: int, expected: int) -> None:
    if received != expected:
        raise BenchmarkError(f"{received} messages arrived, but {expected} were sent")


@dataclass(frozen=True)
class Sink:
    port: int
    counters: Path
    #: For a sink with TLS, the certificate of the authority to trust.
    ca_file: Path | None = None

    def received(self) -> int:
        counts = re.findall(r"mesg=(\d+)\r", tail(self.counters, 200))
        return int(counts[-1]) if counts else 0

    async def wait_for(self, count: int) -> float:
        return await wait_for_count(self.received, count)


@contextmanager
def smtp_sink(*, expect: int) -> Iterator[Sink]:
    """Fails on leaving unless exactly `expect` messages came.

    Stop the sender first, so that a late repeat is counted too.
    """
    executable = program("smtp-sink")
    if executable is None:
        raise BenchmarkError("smtp-sink is not installed: apt-get install postfix")
    user = ["-u", "nobody"] if os.geteuid() == 0 else []
    with scratch_folder() as folder:
        # Counters go to a file, as a pipe would wake this process for every message.
        sink = Sink(free_port(), folder / "smtp-sink.log")
        command = [executable, *user, "-c", f"127.0.0.1:{sink.port}", "256"]
        with running(command, sink.counters, ready=lambda: listening(sink.port)):
            yield sink
            check_count(sink.received(), expect)


@contextmanager
def tls_sink(*, expect: int) -> Iterator[Sink]:
    """The same, but it takes only signed mail, after STARTTLS and AUTH."""
    with scratch_folder() as folder:
        folder.chmod(0o755)  # Postfix reads the authority as a user of its own
        authority, key = trustme.CA(), folder / "sink.pem"
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
        sink = Sink(free_port(), folder / "sink.log", folder / "ca.pem")
        command = python("benchmarks.harness.tls_sink", sink.port, key)
        with running(command, sink.counters, ready=lambda: listening(sink.port)):
            yield sink
            check_count(sink.received(), expect)
