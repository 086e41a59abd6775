"""`mailsvc serve` and `mailsvc worker`."""

import gc
import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mailsvc.cli.logs import configure_logging
from mailsvc.cli.running import config_option, run, stop_requested
from mailsvc.model.logs import log

if TYPE_CHECKING:
    from mailsvc.service.mail_service import MailService


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8587, type=click.IntRange(0, 65535), show_default=True)
@click.option("--no-worker", is_flag=True, help="Leave the queue to `mailsvc worker`.")
@click.option("--paused", is_flag=True, help="Send nothing until the queue is resumed.")
@click.option("--dev", is_flag=True, help="Catch all mail locally, with a database of its own.")
@config_option
def serve(
    host: str, port: int, no_worker: bool, paused: bool, dev: bool, config: Path | None
) -> None:
    """Run the API, the console and a worker in one process."""
    from mailsvc.web.server import bind

    configure_logging()
    with bind(host, port) as listener:
        run(_serve(listener, dev, config=config, worker=not no_worker, paused=paused))


@click.command()
@config_option
def worker(config: Path | None) -> None:
    """Run a worker alone."""
    configure_logging()
    run(_work(config))


async def _serve(listener: socket.socket, dev: bool, **arguments: Any) -> None:
    from mailsvc.web.server import serving, url_of

    stop = stop_requested()
    async with AsyncExitStack() as running:
        if dev:
            from mailsvc.cli.dev import dev_arguments, welcome

            arguments |= await running.enter_async_context(dev_arguments(arguments["config"]))
        mail = await running.enter_async_context(_service(**arguments))
        key = mail.admin_key
        if mail.config.smtp_listen:
            from mailsvc.ingress.listener import listening

            await running.enter_async_context(listening(mail))
        await running.enter_async_context(serving(mail, listener))
        running.push_async_callback(mail.stop_claiming)
        url = url_of(listener)
        log(logging.INFO, "listening", url=url, admin_key_file=mail.admin_key_file)
        if dev:
            await welcome(mail, url)
        elif not mail.config.admin_key and mail.admin_key_file is None:
            click.echo(f"The admin key for this run is {key}")
        _after_start(mail)
        await stop.wait()
        log(logging.INFO, "stopping")


async def _work(config: Path | None) -> None:
    stop = stop_requested()
    async with _service(config=config) as mail:
        if not mail.is_durable:
            raise click.ClickException("a worker alone cannot share an in-memory database")
        log(logging.INFO, "worker started", database=mail.database_location)
        _after_start(mail)
        await stop.wait()
        log(logging.INFO, "stopping")


@asynccontextmanager
async def _service(**arguments: Any) -> AsyncIterator["MailService"]:
    from mailsvc.config.core import find_database
    from mailsvc.service.mail_service import MailService

    mail = MailService(**arguments)
    configure_logging(mail.config.log_level, mail.config.log_format)
    database = await find_database(mail.config)
    async with mail:
        if database.durable and not database.exists:
            log(logging.WARNING, "made a new database", database=database.location)
        yield mail


def _after_start(mail: "MailService") -> None:
    if not mail.providers.names():
        log(logging.WARNING, "no email provider: set MAILSVC_SMTP_URL, or add one at /admin")
    if mail.settings.paused:
        log(logging.WARNING, "the queue is paused: `mailsvc queue resume` releases it")
    _tune_interpreter()


def _tune_interpreter() -> None:
    # What is loaded by now is never freed, so the garbage collector can skip it.
    gc.collect()
    gc.freeze()
    # Collect less often than by default. With higher thresholds, the reference cycles that
    # retention leaves, which hold long lists of ids, would stay in memory for minutes.
    gc.set_threshold(2000, 5, 5)
    # While another thread is busy, the event loop waits this long for the GIL after each system
    # call. The default is 5 ms.
    sys.setswitchinterval(0.0002)
