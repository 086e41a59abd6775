"""Who reads a mailbox and when, how it signs in, and what is said when it cannot."""

import asyncio
import logging
import socket
from functools import partial

import pytest

from mailsvc import ConflictError, MailService
from mailsvc.delivery.mailboxes import imap
from mailsvc.model.clock import DAY, MINUTE, SECOND
from mailsvc.service import doctor
from tests.support.dovecot import PASSWORD, TOKEN
from tests.support.mail import count_rows, sql
from tests.support.smtp import HOST
from tests.support.tokens import CLIENT_SECRET, FIRST_REFRESH_TOKEN, TokenEndpoint
from tests.support.waiting import eventually

NOTE = b"Subject: Hello\r\n\r\nHello.\r\n"


async def state_of(mail):
    return await mail.bounce_mailboxes.get("main")


@pytest.fixture
def held(monkeypatch):
    """Each fetch puts an event on this list, and waits until it is set."""
    fetches, real = [], imap.Folder.fetch

    async def fetch(folder, uid):
        fetches.append(go := asyncio.Event())
        await go.wait()
        return await real(folder, uid)

    monkeypatch.setattr(imap.Folder, "fetch", fetch)
    return fetches


@pytest.mark.both_databases
async def test_two_workers_read_once_in_each_period(start_reading, account, clock, monkeypatch):
    async def is_waiting():
        return len([alarm for alarm in clock.alarms if alarm == clock.now() + 5 * MINUTE]) == 2

    first = await start_reading(worker=True)
    await eventually(lambda: clock.now() + 5 * MINUTE in clock.alarms)
    await start_reading(worker=True)
    await eventually(is_waiting)
    opened, real = [], imap.Folder.open
    monkeypatch.setattr(imap.Folder, "open", lambda *given: opened.append(1) or real(*given))
    account.receive(clock.now(), NOTE)
    clock.advance(5 * MINUTE)

    async def has_read():
        return (await state_of(first)).last_read_at.timestamp() * SECOND == clock.now()

    await eventually(has_read)
    assert (len(opened), (await state_of(first)).messages) == (1, 1)


@pytest.mark.both_databases
async def test_a_reader_keeps_its_lease_and_records_nothing_once_it_has_lost_it(
    start_reading, account, clock, held
):
    async def is_renewed():
        [(until,)] = await sql(slow, "SELECT lease_until FROM mailsvc_bounce_mailboxes")
        return until == clock.now() + 30 * SECOND

    slow, other = await start_reading(), await start_reading()
    account.receive(clock.now(), NOTE)
    stalled = asyncio.create_task(slow.bounce_mailboxes.read("main"))
    await eventually(lambda: held)
    for _ in range(2):
        await eventually(lambda: clock.now() + 10 * SECOND in clock.alarms)
        clock.advance(20 * SECOND)
        await eventually(is_renewed)
    with pytest.raises(ConflictError, match="being read now"):
        await other.bounce_mailboxes.read("main")

    await sql(slow, "UPDATE mailsvc_bounce_mailboxes SET lease_until = :now", now=clock.now())
    taking_over = asyncio.create_task(other.bounce_mailboxes.read("main"))
    await eventually(lambda: len(held) == 2)
    held[0].set()
    assert (await stalled).messages == 0
    held[1].set()
    assert (await taking_over).messages == 1


async def test_a_stop_in_the_middle_of_a_read_frees_the_mailbox(
    start_reading, account, clock, held
):
    account.receive(clock.now(), NOTE)
    stopped, other = await start_reading(worker=True), await start_reading()
    await eventually(lambda: held)
    await stopped.stop()
    reading = asyncio.create_task(other.bounce_mailboxes.read("main"))
    await eventually(lambda: len(held) == 2)
    held[1].set()
    assert (await reading).messages == 1


async def test_each_failure_says_what_to_change_and_no_secret(
    start, client_for, account, imap_server, caplog, clock
):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as closed, TokenEndpoint() as tokens:
        closed.bind((HOST, 0))
        no_password = {"password": None}
        cases = {
            "starttls": ({"tls": "starttls", "port": imap_server.port}, None),
            "plain": ({"tls": "none", "port": imap_server.port}, None),
            "password": ({"password": "wrong-password"}, "`password`"),
            "folder": ({"folder": "<b>Lost"}, "`folder`"),
            "authority": ({"ca_file": None}, "`ca_file`"),
            "name": ({"host": "localhost"}, "`host` to a name"),
            "closed": ({"port": closed.getsockname()[1]}, "`port`"),
            "not-tls": ({"port": imap_server.port}, "`tls`"),
            "client": (no_password | {"oauth2": tokens.fields(client_id="other")}, "`oauth2`"),
        }
        tables = {name: account.fields(**fields) for name, (fields, _) in cases.items()}
        api = client_for(await start(worker=False, bounce_mailboxes=tables))
        assert (await api.get("/bounce-mailboxes/plain")).json()["state"] == "unread"
        for name, (_, hint) in cases.items():
            state = (await api.post(f"/bounce-mailboxes/{name}/read")).json()
            assert state["state"] == ("failing" if hint else "ok"), state
            assert bool(state["last_read_at"]) != bool(state["last_error"])
            assert hint is None or hint in state["hint"], state
    clock.advance(11 * MINUTE)
    listed = await api.get("/bounce-mailboxes")
    assert [(m["name"], m["state"]) for m in listed.json()["data"]] == [
        (name, "overdue") for name in sorted(cases)
    ]
    for secret in (PASSWORD, "wrong-password", CLIENT_SECRET, "AUTHENTICATE PLAIN"):
        assert secret not in listed.text + caplog.text
    assert (await api.post("/bounce-mailboxes/other/read")).status_code == 404


async def test_a_server_that_echoes_the_password_or_never_finishes_is_a_bounded_fault(
    start_reading, monkeypatch
):
    async def serve(reader, writer):
        writer.write(b"* OK Ready\r\n")
        while line := await reader.readline():
            tag, command = line.split()[:2]
            if command == b"CAPABILITY":
                writer.write(b"* CAPABILITY IMAP4rev1\r\n%b OK Done\r\n" % tag)
            elif b"echoed" in line:
                writer.write(b"%b NO You said %b" % (tag, line))
            else:
                while not (reader.at_eof() or reader.exception()):
                    writer.write(b"* OK Still here\r\n")
                    await asyncio.sleep(0.05)
        writer.close()
        hung_up.append(True)

    hung_up = []
    async with await asyncio.start_server(serve, HOST, 0) as server:
        place = {"tls": "none", "port": server.sockets[0].getsockname()[1]}
        echoed = await start_reading(**place, password='echoed"secret')
        error = (await echoed.bounce_mailboxes.read("main")).last_error
        assert "[hidden]" in error and "secret" not in error
        monkeypatch.setattr(imap, "CALL_SECONDS", 0.5)
        slow = await start_reading(**place, password="slow")
        assert "no answer within 0.5s" in (await slow.bounce_mailboxes.read("main")).last_error
        await eventually(lambda: len(hung_up) == 2)


async def test_a_refused_token_is_renewed_and_a_rotated_refresh_token_outlives_the_process(
    start_reading,
):
    with TokenEndpoint(rotates=True) as tokens:
        fields = {"password": None, "oauth2": tokens.fields(refresh_token=FIRST_REFRESH_TOKEN)}
        mail = await start_reading(**fields)
        assert (await mail.bounce_mailboxes.read("main")).state == "ok"
        assert tokens.accepts(TOKEN) and len(tokens.requests) == 2
        stored = await sql(mail, "SELECT * FROM mailsvc_bounce_mailboxes")
        assert tokens.refresh_token not in repr(stored)

        rotated = tokens.refresh_token
        state = await (await start_reading(**fields)).bounce_mailboxes.read("main")
        assert tokens.requests[2]["refresh_token"] == rotated
        assert "has access" in state.hint


async def test_the_doctor_opens_each_mailbox_and_reads_nothing(
    start, settings, account, clock, monkeypatch
):
    tables = {name: account.fields() for name in ("new", "mended")}
    tables["wrong"] = account.fields(password="wrong-password")
    before = await start(worker=False, bounce_mailboxes={"mended": tables["wrong"]})
    await before.bounce_mailboxes.read("mended")
    account.receive(clock.now(), NOTE)
    given = settings | {"bounce_mailboxes": tables, "clock": clock, "environ": {}}
    monkeypatch.setattr(doctor, "MailService", partial(MailService, **given))

    found = {d.topic.removeprefix("bounce mailbox "): d async for d in doctor.diagnose(None)}
    assert [found[name].level for name in tables] == ["ok", "warn", "fail"]
    assert found["new"].text == "INBOX opens (messages: 1); not read yet"
    assert "`password`" in found["wrong"].hint
    assert await sql(before, "SELECT sum(messages) FROM mailsvc_bounce_mailboxes") == [(0,)]


@pytest.mark.both_databases
async def test_retention_forgets_a_mailbox_a_month_after_it_was_last_tried_unless_it_is_declared(
    start, start_reading, clock
):
    declaring, other = await start_reading(), await start(worker=False)
    await declaring.bounce_mailboxes.read("main")
    for mail, days, left in ((other, 29, 1), (declaring, 2, 1), (other, 0, 0)):
        clock.advance(days * DAY)
        await mail.retention.run()
        assert await count_rows(mail, "bounce_mailboxes") == left
