"""mailsvc as an operator runs it: real processes, the default configuration, a fresh database."""

import asyncio
import json
import secrets
import sqlite3
import subprocess
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from benchmarks.harness import messages
from benchmarks.harness.load import HttpClient, Request, as_json, http_request, send_all
from benchmarks.harness.processes import (
    MB,
    BenchmarkError,
    Usage,
    environment,
    free_port,
    listening,
    python,
    running,
    scratch_folder,
    usage,
)

CONNECTIONS = 16
BATCH = 100

# One for the whole run, so that several processes, or starts, can share a database.
_SECRET_KEY = secrets.token_hex(24)


def smtp_url(port: int, **options: object) -> str:
    query = urlencode({"tls": "none", "connections": CONNECTIONS, **options}, safe="/")
    return f"smtp://127.0.0.1:{port}?{query}"


def database_url(database: Path | str) -> str:
    return f"sqlite:///{database}" if isinstance(database, Path) else database


@dataclass
class Service:
    port: int
    data_dir: Path
    admin_key: str
    sending_key: str = ""
    pids: list[int] = field(default_factory=list)

    async def call(self, method: str, path: str, body: object = None) -> Any:
        """One request with the admin key, outside any timing."""
        parts = [] if body is None else [as_json(body)]
        async with HttpClient.connect(self.port) as client:
            return json.loads(await client.send(http_request(method, path, self.admin_key, *parts)))

    def single(self, number: int, **fields: object) -> Request:
        return self.email(messages.message(number, **fields))

    def email(self, body: messages.Message) -> Request:
        return http_request("POST", "/emails", self.sending_key, as_json(body))

    def batches(self, numbers: Iterable[int], **fields: object) -> Iterator[Request]:
        waiting = (messages.message(number, **fields) for number in numbers)
        while batch := list(islice(waiting, BATCH)):
            yield http_request("POST", "/emails/batch", self.sending_key, as_json(batch))

    async def fill(self, numbers: Iterable[int], **fields: object) -> None:
        """Submit many messages, when the time that it takes is not what is measured."""
        async with HttpClient.many(self.port, 2) as clients:
            await send_all(clients, self.batches(numbers, **fields))

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        await self.call("POST", "/queue/pause")
        yield
        await self.call("POST", "/queue/resume")

    def usage(self) -> Usage:
        return usage(self.pids)

    def wal_mb(self) -> float:
        return self._wal().stat().st_size / MB

    def database_mb(self) -> float:
        """All of SQLite's pages, whether they are in the main file yet or still in the WAL."""
        return self.number("PRAGMA page_count") * self.number("PRAGMA page_size") / MB

    def number(self, query: str) -> int:
        """Read one number from the SQLite database in `data_dir`."""
        uri = self._wal().as_uri().removesuffix("-wal") + "?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as database:
            return int(database.execute(query).fetchone()[0] or 0)

    def _wal(self) -> Path:
        for path in self.data_dir.glob("*-wal"):
            return path
        raise BenchmarkError(f"no SQLite database is open in {self.data_dir}")


def _has_started(log: Path) -> bool:
    return "worker started" in log.read_text(errors="replace")


@asynccontextmanager
async def mailsvc(
    smtp: str,
    *,
    settings: Mapping[str, object] | None = None,
    database: Path | str | None = None,
    dkim: bool = False,
    workers: int = 0,
    checkout: Path | None = None,
) -> AsyncIterator[Service]:
    """Run `serve`. `settings` are named without `MAILSVC_`.

    `database` is a SQLite file or a PostgreSQL URL, in place of a fresh database.
    With `workers`, that many worker processes deliver and `serve` only accepts.
    `checkout` is another copy of the project to run in place of this one.
    """
    stack = ExitStack()
    try:
        folder = stack.enter_context(scratch_folder())
        service = Service(free_port(), folder / "data", secrets.token_hex(24))
        named = {
            "DATA_DIR": service.data_dir,
            "DATABASE_URL": database_url(database) if database else "",
            "ADMIN_KEY": service.admin_key,
            "SECRET_KEY": _SECRET_KEY,
            "SMTP_URL": smtp,
            **(settings or {}),
        }
        env = {f"MAILSVC_{name}": str(value) for name, value in named.items()}
        if checkout:
            env["PYTHONPATH"] = str(checkout)
        if dkim:
            new_key = python("mailsvc", "dkim", "new", messages.DOMAIN)
            subprocess.run(
                new_key, env=environment(env), cwd=folder, stdout=subprocess.DEVNULL, check=True
            )
        flags = ["--no-worker"] if workers else []
        serve = running(
            python("mailsvc", "serve", "--port", service.port, *flags),
            folder / "serve.log",
            env=env,
            ready=lambda: listening(service.port),
        )
        service.pids.append(stack.enter_context(serve).pid)
        await service.call("GET", "/readyz")
        key = await service.call(
            "POST", "/api-keys", {"name": "benchmark", "permission": "sending_access"}
        )
        service.sending_key = key["token"]
        for number in range(workers):
            log = folder / f"worker{number}.log"
            ready = partial(_has_started, log)
            worker = running(python("mailsvc", "worker"), log, env=env, ready=ready)
            service.pids.append(stack.enter_context(worker).pid)
        yield service
    except Exception as error:
        stack.__exit__(type(error), error, error.__traceback__)  # adds the logs to the error
        raise
    finally:
        # Off the loop, so that a recording server can answer the deliveries still under way.
        await asyncio.to_thread(stack.close)
