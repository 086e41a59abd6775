"""What it takes to write a sample database and to open it again, on either database."""

import asyncio
import re
import socket
import sqlite3
import subprocess
from contextlib import closing

from sqlalchemy import inspect

from mailsvc.ingress.listener import listening
from mailsvc.operations.erasure.erase import Erasures
from mailsvc.router.channels.inbox import InboxChannel
from mailsvc.web.console import tokens
from tests.support import postgres
from tests.support.smtp_client import Client

#: Comments, psql's own commands, and settings that an older server may not know.
_DUMP_NOISE = re.compile(r"^(--.*|\\(un)?restrict .*|SET \w+ = .*;|)\n", re.M)


def dump(url):
    """The tables and their rows, as SQL."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            return "\n".join(database.iterdump()) + "\n"
    command = [postgres.programs() / "pg_dump", "--no-owner", "--no-privileges", url]
    return _DUMP_NOISE.sub("", subprocess.check_output(command, text=True))


def load(file, url):
    """Runs a dump in an empty database."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
            database.executescript(file.read_text("utf-8"))
    else:
        command = [postgres.programs() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-1", url]
        subprocess.run(command, input=file.read_bytes(), stdout=subprocess.DEVNULL, check=True)


async def table_names(mail):
    return await mail.core.database.read(lambda conn: inspect(conn).get_table_names())


def redirect_ports(monkeypatch, ports):
    """A sample's addresses are encrypted and signed, so its fixed ports are led to live ones."""
    connect = socket.socket.connect

    def redirected(self, address):
        if isinstance(address, tuple) and address[0] == "127.0.0.1":
            address = (address[0], ports.get(address[1], address[1]))
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", redirected)


async def relay(mail, data, **envelope):
    """Hands a message to the service by SMTP, and returns its id."""
    async with listening(mail) as address:
        client = Client(*await asyncio.open_connection(*address))
        with closing(client.writer):
            await client.reply()
            await client.log_in()
            reply = await client.send(data, **envelope)
    assert reply.startswith("250"), reply
    return reply.split()[-1]


def sign_in_link(mail):
    """As `mailsvc dev` prints it."""
    return tokens.sign_in_link(mail)


def break_inbox(monkeypatch, *, fails_for, hangs_for):
    """Leaves one recipient's item to a job of its own, and stops routing at another's page."""
    prepare = InboxChannel.prepare

    async def broken(self, message):
        if message.recipient.id == fails_for:
            raise RuntimeError("the inbox is away")
        if message.recipient.id == hangs_for:
            await asyncio.Event().wait()
        return await prepare(self, message)

    monkeypatch.setattr(InboxChannel, "prepare", broken)


def interrupt_erasures(monkeypatch):
    """An erasure ends as soon as its job is stored, as if its process had died."""

    async def die(*_, **__):
        raise InterruptedError

    monkeypatch.setattr(Erasures, "_erase_all", die)
