"""The ingress takes from a signed-in device what Postfix takes, and sends on the same mail."""

import asyncio
import re
from contextlib import closing
from typing import NamedTuple

import pytest
from aiosmtpd.smtp import SMTP

from benchmarks import postfix
from tests.ingress.conversations import CONVERSATIONS, STRANGERS
from tests.support.mail import drained
from tests.support.processes import ADMIN_KEY
from tests.support.sasl import password_checker
from tests.support.smtp import HOST, SmtpServer
from tests.support.smtp_client import Client
from tests.support.waiting import eventually

#: The fields whose values differ from one relay to another.
STAMPS = re.compile(rb"^(Received|Message-ID|Date):.*(?:\n[ \t].*)*", re.I | re.M)
#: Postfix keeps an mbox's `From ` line under this name, and we drop it.
MBOX_LINE = re.compile(rb"^X-Mailbox-Line:.*\n", re.M)

# The deliberate differences, which docs/smtp.md lists too.
#: Postfix takes these, and we answer with this code.
REFUSED = {
    "BDAT": "500",
    "MAIL FROM:<@example.com>": "553",
    "RCPT TO:<ada@office_3.example.com>": "553",
    'RCPT TO:<"a>b"@example.com>': "553",
    "RCPT TO:<ada@b@example.com>": "553",
    "a Bcc after a broken header": "554",
}
#: Postfix refuses these, and we send the mail.
TAKEN = {
    "MAIL FROM:<scan@192.0.2.1>",
    "MAIL FROM:<scan@example.com> RET=SOME",
    "RCPT TO:<ada@example.com> NOTIFY=SOMETIMES",
}
#: Both send these, and only our copy has this in it.
CHANGED = {
    "a byte order mark": b"\r\nFrom: scan@example.com\r\nTo: ada@example.com\r\n",
    "no From and no sender": b"From: Shop <shop@example.com>\r\n",
    "an empty From": b"From: scan@example.com\r\n",
    "Return-Path": b"Return-Path: <scan@example.com>\r\n",
    "a space before the colon": b"\r\nFrom : scan@example.com\r\n",
    "a NUL": b"Subject: a\0b\r\n",
    "a long line": b"x" * 999,
    "a bare CR": b"a\r\nb\r\n",
}


class Outcome(NamedTuple):
    codes: list[str]
    messages: list

    @property
    def mail(self):
        return [gist(message) for message in self.messages]


@pytest.fixture(scope="module")
def their_server():
    if reason := postfix.missing():
        pytest.skip(reason)
    with SmtpServer() as inbox, password_checker(ADMIN_KEY) as logins:
        config = logins | {
            "smtpd_relay_restrictions": "permit_sasl_authenticated, reject",
            "myorigin": "example.com",
            "local_header_rewrite_clients": "",
            "always_add_missing_headers": "yes",
            "smtpd_error_sleep_time": "0",
            "in_flow_delay": "0",
            "notify_classes": "",
        }
        with postfix.Postfix(relay_port=inbox.port, extra_config=config) as server:
            yield server, inbox


@pytest.fixture
def both(their_server, ingress, smtp, monkeypatch):
    """`await both(steps)` gives Postfix's outcome and ours."""
    monkeypatch.setattr(SMTP, "line_length_limit", 100_000)  # Of the servers that they relay to.
    server, inbox = their_server

    async def both(steps):
        inbox.messages, smtp.messages = [], []
        replies = await asyncio.gather(talk(server.port, steps), talk(ingress.address[1], steps))
        ids = re.findall(r"queued as (\w+)", " ".join(replies[0]))
        await eventually(lambda: all(f"{id}: removed" in server.log() for id in ids))
        await drained(ingress.mail)
        theirs, ours = ([reply[:3] for reply in side] for side in replies)
        return Outcome(theirs, inbox.messages), Outcome(ours, smtp.messages)

    return both


async def talk(port, steps):
    client = Client(*await asyncio.open_connection(HOST, port))
    replies = []
    with closing(client.writer):
        await client.reply()
        for step in steps:
            is_message = isinstance(step, bytes) and step.endswith((b".\r\n", b".\n"))
            if is_message and not replies[-1].startswith("354"):
                break
            client.writer.write(step if isinstance(step, bytes) else f"{step}\r\n".encode())
            replies.append(await client.reply())
    return replies


def gist(message):
    """Its envelope, its fields in any order, and its body."""
    header, _, body = message.data.partition(b"\r\n\r\n")
    header = STAMPS.sub(lambda field: field[1].lower(), MBOX_LINE.sub(b"", header + b"\r\n"))
    return message.sender.lower(), message.recipients, sorted(header.splitlines()), body


def has_the_stated_outcome(name, theirs, ours):
    if name in REFUSED:
        return theirs.messages and REFUSED[name] in ours.codes and not ours.messages
    if name in TAKEN:
        return ours.messages and not theirs.messages
    if name in CHANGED:
        return [CHANGED[name] in m.data for m in (*theirs.messages, *ours.messages)] == [
            False,
            True,
        ]
    pairs = zip(theirs.codes, ours.codes, strict=False)
    return ours.mail == theirs.mail and all(we == they for they, we in pairs if they < "400")


async def test_a_signed_in_device_fares_as_it_does_with_postfix(both):
    assert {*REFUSED, *TAKEN, *CHANGED} <= CONVERSATIONS.keys()
    outcomes = {name: await both(steps) for name, steps in CONVERSATIONS.items()}
    assert outcomes["by the book"][0].messages
    assert {
        name: [(side.codes, [message.data[:500] for message in side.messages]) for side in sides]
        for name, sides in outcomes.items()
        if not has_the_stated_outcome(name, *sides)
    } == {}


async def test_neither_relays_for_a_stranger(both, ingress):
    for name, steps in STRANGERS.items():
        theirs, ours = await both(steps)
        assert "354" not in theirs.codes + ours.codes, name
        assert "530" in ours.codes, name
    assert await ingress.stored() == []
