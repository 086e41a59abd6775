"""Everyone who takes part in the throughput run: how each is set up, and how it is given mail."""

import asyncio
import subprocess
import time
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import aiosmtplib

from benchmarks import postfix
from benchmarks.harness import messages, receipts
from benchmarks.harness.load import CLIENTS, HttpClient, SmtpClient, Span, send_all, smtp_request
from benchmarks.harness.processes import (
    BenchmarkError,
    Command,
    environment,
    free_port,
    listening,
    program,
    python,
    running,
    scratch_folder,
)
from benchmarks.harness.service import CONNECTIONS, mailsvc, smtp_url
from benchmarks.harness.sink import Sink
from benchmarks.peers import opendkim
from benchmarks.routing import add_group

Submit = Callable[[range], Awaitable[Span]]

_SUBMIT_SECONDS = 600

# Postfix at its best for this work. It still syncs each queue file before it answers, and it still
# logs, as that is its record of a message.
_POSTFIX_TUNING: dict[str, object] = {
    "default_destination_concurrency_limit": CONNECTIONS,
    "initial_destination_concurrency": CONNECTIONS,  # no slow start
    "smtp_connection_cache_destinations": "static:all",
    "in_flow_delay": 0,  # by default it stalls clients for 1 s when mail comes faster than it goes
    "max_use": 1_000_000,  # by default each daemon is replaced after 100 requests
}
_POSTFIX_SECURITY: dict[str, object] = {
    "smtp_tls_security_level": "encrypt",
    "smtp_tls_connection_reuse": "yes",  # by default each message has a handshake of its own
    "smtp_sasl_auth_enable": "yes",
    "smtp_sasl_password_maps": "static:shop:secret",
    "smtp_sasl_security_options": "noanonymous",
}


@dataclass(frozen=True)
class Stage:
    sink: Sink
    #: A SQLite file of finished mail, filled once for all rounds.
    history: Path


@dataclass(frozen=True)
class Started:
    submit: Submit
    pids: Sequence[int]


@dataclass(frozen=True)
class Contender:
    label: str
    start: Callable[[Stage], AbstractAsyncContextManager[Started]]
    missing: Callable[[], str | None] = lambda: None
    #: Whom it is compared with.
    baseline: str | None = "postfix"
    #: Of the run's count. It keeps the turns of the slowest and the fastest to a similar length.
    share: float = 1
    #: Whether it sends with STARTTLS, AUTH and DKIM.
    is_secure: bool = False


def tuned_postfix(relay_port: int, **config: object) -> postfix.Postfix:
    return postfix.Postfix(relay_port=relay_port, extra_config=_POSTFIX_TUNING | config)


def _run(command: Command, env: Mapping[str, str]) -> None:
    subprocess.run(command, env=environment(env), check=True, timeout=_SUBMIT_SECONDS)


async def _smtp_source(port: int, numbers: range) -> Span:
    options = (
        f"-d -N -s {CLIENTS} -m {len(numbers)} -l {messages.SIZE} -M client.example.com -S Order "
        f"-f {messages.SENDER} -t {messages.recipient(numbers.start)} 127.0.0.1:{port}"
    )
    started = time.monotonic()
    _run([str(program("smtp-source")), *options.split()], {})
    return Span(started, time.monotonic())


@asynccontextmanager
async def _producer(module: str, env: Mapping[str, str]) -> AsyncIterator[Submit]:
    process = await asyncio.create_subprocess_exec(
        *python(module, "submit"), env=environment(env), stdin=PIPE, stdout=PIPE
    )

    async def submit(numbers: range) -> Span:
        assert process.stdin and process.stdout
        process.stdin.write(f"{numbers.start} {numbers.stop}\n".encode())
        times = await asyncio.wait_for(process.stdout.readline(), _SUBMIT_SECONDS)
        if not times:
            raise BenchmarkError(f"{module} stopped submitting")
        return Span(*map(float, times.split()))

    try:
        yield submit
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


@asynccontextmanager
async def _postfix(
    stage: Stage, *, mime: Callable[[int], bytes] = messages.mime, smtp_source: bool = False
) -> AsyncIterator[Started]:
    async def submit(numbers: range) -> Span:
        requests = [smtp_request(number, mime(number)) for number in numbers]
        async with SmtpClient.many(relay.port) as clients:
            return await send_all(clients, requests)

    with ExitStack() as stack:
        config, pids = {}, []
        if stage.sink.ca_file:
            port, pid = stack.enter_context(opendkim.signing())
            pids.append(pid)
            config = {"smtp_tls_CAfile": stage.sink.ca_file, **_POSTFIX_SECURITY}
            config["smtpd_milters"] = f"inet:127.0.0.1:{port}"
        relay = stack.enter_context(tuned_postfix(stage.sink.port, **config))
        pids.append(relay.pid)
        yield Started(partial(_smtp_source, relay.port) if smtp_source else submit, pids)


@asynccontextmanager
async def _mailsvc(
    stage: Stage,
    *,
    body: Callable[[int], messages.Message] = messages.message,
    batches: bool = False,
    history: bool = False,
    workers: int = 0,
) -> AsyncIterator[Started]:
    async def submit(numbers: range) -> Span:
        singles = (service.email(body(number)) for number in numbers)
        requests = list(service.batches(numbers) if batches else singles)
        async with HttpClient.many(service.port) as clients:
            return await send_all(clients, requests)

    database, url = stage.history if history else None, smtp_url(stage.sink.port)
    if ca_file := stage.sink.ca_file:
        url = smtp_url(stage.sink.port, tls="starttls", ca_file=ca_file)
        url = url.replace("//", "//shop:secret@", 1)
    async with mailsvc(url, database=database, dkim=bool(ca_file), workers=workers) as service:
        template = {"subject": receipts.SUBJECT, "html": receipts.HTML}
        await service.call("PUT", "/templates/receipt", template)
        yield Started(submit, service.pids)


@asynccontextmanager
async def _notification(stage: Stage) -> AsyncIterator[Started]:
    """One request for a whole group. Each member's receipt comes from their own `data`."""

    async def submit(numbers: range) -> Span:
        group = f"from{numbers.start}"
        add_group(service, group, len(numbers), lambda n: receipts.variables(numbers[n]))
        started = time.monotonic()
        body = {"topic": "receipt", "to": [{"group": group}], "title": "Your receipt"}
        await service.call("POST", "/notifications", body)
        return Span(started, time.monotonic())

    async with mailsvc(smtp_url(stage.sink.port)) as service:
        names = "".join(f"{{% set {n} = recipient.data.{n} %}}" for n in receipts.variables(0))
        template = {"subject": names + receipts.SUBJECT, "html": names + receipts.HTML}
        await service.call("PUT", "/templates/receipt", template)
        topic = {"template": "receipt", "channels": ["email"], "from": messages.SENDER}
        await service.call("PUT", "/topics/receipt", topic)
        yield Started(submit, service.pids)


@asynccontextmanager
async def _ingress(stage: Stage) -> AsyncIterator[Started]:
    port = free_port()
    # smtp-source can't log in.
    settings = {"SMTP_LISTEN": f"127.0.0.1:{port}", "SMTP_TRUST": "127.0.0.0/8"}
    async with mailsvc(smtp_url(stage.sink.port), settings=settings) as service:
        yield Started(partial(_smtp_source, port), service.pids)


@asynccontextmanager
async def _celery(stage: Stage) -> AsyncIterator[Started]:
    module, port = "benchmarks.peers.celery_redis", free_port()
    env = {"REDIS_PORT": str(port), "SINK_PORT": str(stage.sink.port)}
    redis = f"redis-server --bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always"
    with (
        scratch_folder() as folder,
        running(redis.split(), folder / "redis.log", ready=lambda: listening(port)) as broker,
        running(python(module, "deliver"), folder / "celery.log", env=env) as worker,
    ):
        async with _producer(module, env) as submit:
            yield Started(submit, [broker.pid, worker.pid])


@asynccontextmanager
async def _post_office(stage: Stage) -> AsyncIterator[Started]:
    module = "benchmarks.peers.django_post_office"
    with scratch_folder() as folder:
        env = {"PEER_FOLDER": str(folder), "SINK_PORT": str(stage.sink.port)}
        _run(python(module, "migrate"), env)
        with running(python(module, "deliver"), folder / "sender.log", env=env) as sender:
            async with _producer(module, env) as submit:
                yield Started(submit, [sender.pid])


@asynccontextmanager
async def _ceiling(stage: Stage) -> AsyncIterator[Started]:
    """No queue and no composing: only what it costs to speak SMTP from Python."""

    async def submit(numbers: range) -> Span:
        waiting = iter([(messages.recipient(number), messages.mime(number)) for number in numbers])

        async def work(connection: aiosmtplib.SMTP) -> None:
            for recipient, content in waiting:
                await connection.sendmail(messages.SENDER, recipient, content)

        started = time.monotonic()
        await asyncio.gather(*map(work, connections))
        return Span(started, time.monotonic())

    connect = partial(
        aiosmtplib.SMTP,
        hostname="127.0.0.1",
        port=stage.sink.port,
        local_hostname="client.example.com",
    )
    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(connect()) for _ in range(CONNECTIONS)]
        yield Started(submit, [])


def _celery_missing() -> str | None:
    if not (find_spec("celery") and find_spec("redis")):
        return "pip install 'celery[redis]'"
    return None if program("redis-server") else "apt-get install redis-server"


def _post_office_missing() -> str | None:
    return None if find_spec("post_office") else "pip install django-post_office"


_receipt_postfix = partial(_postfix, mime=receipts.mime)
_receipt_mailsvc = partial(_mailsvc, body=receipts.html_only)

CONTENDERS = {
    "postfix-receipt": Contender("Postfix, receipts", _receipt_postfix, postfix.missing, None),
    "html": Contender("mailsvc, receipts as HTML", _receipt_mailsvc, baseline="postfix-receipt"),
    "template": Contender(
        "mailsvc, receipts by template",
        partial(_mailsvc, body=receipts.by_template),
        baseline="postfix-receipt",
    ),
    "html-worker": Contender(
        "mailsvc and a worker, receipts as HTML",
        partial(_receipt_mailsvc, workers=1),
        baseline="postfix-receipt",
    ),
    "notification": Contender("mailsvc, receipts to a group", _notification, baseline="template"),
    "postfix-secure": Contender(
        "Postfix and OpenDKIM, receipts with TLS",
        _receipt_postfix,
        lambda: postfix.missing() or opendkim.missing(),
        None,
        share=0.5,
        is_secure=True,
    ),
    "secure": Contender(
        "mailsvc, receipts with TLS and DKIM",
        _receipt_mailsvc,
        baseline="postfix-secure",
        share=0.5,
        is_secure=True,
    ),
    "postfix-long": Contender(
        "Postfix, 100 kB",
        partial(_postfix, mime=partial(receipts.mime, is_long=True)),
        postfix.missing,
        None,
        share=0.4,
    ),
    "long": Contender(
        "mailsvc, 100 kB with its text",
        partial(_mailsvc, body=receipts.long_with_text),
        baseline="postfix-long",
        share=0.4,
    ),
    "long-html": Contender(
        "mailsvc, 100 kB as HTML",
        partial(_mailsvc, body=receipts.long),
        baseline="postfix-long",
        share=0.4,
    ),
    "postfix": Contender("Postfix, plain", _postfix, postfix.missing, None),
    "single": Contender("mailsvc, plain", _mailsvc),
    "worker": Contender("mailsvc and a worker, plain", partial(_mailsvc, workers=1)),
    "batch": Contender("mailsvc, plain in batches", partial(_mailsvc, batches=True)),
    "history": Contender(
        "mailsvc, plain with history", partial(_mailsvc, history=True), baseline="single"
    ),
    "postfix-source": Contender(
        "Postfix, smtp-source", partial(_postfix, smtp_source=True), postfix.missing, None
    ),
    "ingress": Contender("mailsvc, smtp-source", _ingress, baseline="postfix-source"),
    "celery": Contender("Celery, Redis and smtplib", _celery, _celery_missing, share=0.25),
    "post-office": Contender("django-post_office", _post_office, _post_office_missing, share=0.5),
    "ceiling": Contender("aiosmtplib alone, no queue", _ceiling, share=2),
}
