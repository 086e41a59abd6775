"""Which messages of a real Dovecot's folder are read, and that each is recorded once."""

import pytest

from mailsvc.delivery.mailboxes import imap
from mailsvc.delivery.mailboxes import round as rounds
from mailsvc.model.clock import DAY, SECOND
from mailsvc.model.errors import StoreError
from tests.delivery.test_feedback import report
from tests.support.mail import hello, sql
from tests.support.waiting import eventually

NOTE = b"From: bo@example.com\r\nSubject: Out of office\r\n\r\nBack on Monday.\r\n"


async def bounce_of(mail, name):
    """Sends a mail, and gives the bounce that says that its recipient does not exist."""
    address = f"{name}@example.com"
    sent = await mail.send_inline(**hello(to=address))
    return report(f"<{sent.id}@example.com>", address=address)


async def suppressed(mail):
    return {entry.email.partition("@")[0] for entry in (await mail.suppressions.list()).data}


async def read(mail):
    state = await mail.bounce_mailboxes.read("main")
    return state.state, state.messages, state.reports


@pytest.mark.both_databases
async def test_bounces_are_recorded_once_and_the_folder_is_left_as_it_was(
    start_reading, account, clock
):
    mail = await start_reading()
    assert await read(mail) == ("ok", 0, 0)
    junk, not_ours = b"\xff\xfe" * 50, report("<other@example.org>")
    account.receive(clock.now(), NOTE, junk, not_ours, await bounce_of(mail, "ada"))
    assert await read(mail) == await read(mail) == ("ok", 4, 2)
    assert await suppressed(mail) == {"ada"}

    await mail.suppressions.remove("ada@example.com")
    account.receive(clock.now(), await bounce_of(mail, "bo"))
    assert await read(await start_reading()) == ("ok", 5, 3)
    assert await suppressed(mail) == {"bo"}
    assert account.imap.status("INBOX", "(MESSAGES RECENT UNSEEN)")[1] == [
        b"INBOX (MESSAGES 5 RECENT 5 UNSEEN 5)"
    ]


async def test_a_large_old_folder_is_read_from_last_week_in_rounds_and_in_part(
    start_reading, account, clock, monkeypatch
):
    monkeypatch.setattr(imap, "SEARCH_WIDTH", 3)
    monkeypatch.setattr(rounds, "MOST_MESSAGES", 2)
    mail = await start_reading()
    account.receive(clock.now() - 9 * DAY, *[NOTE] * 3, await bounce_of(mail, "old"))
    returned = (await bounce_of(mail, "large")).replace(b"text/rfc822-headers", b"message/rfc822")
    huge = returned.replace(b"\r\n\r\n--b--", b"\r\n\r\n" + b"word " * 300_000 + b"\r\n--b--")
    account.receive(clock.now() - 6 * DAY, huge, *[NOTE] * 4, await bounce_of(mail, "new"))
    assert await read(mail) == ("ok", 2, 1)

    await start_reading(worker=True)
    began = clock.now()
    await eventually(lambda: has_read(mail, 6), advancing=clock)
    assert await suppressed(mail) == {"large", "new"}
    assert clock.now() - began < 200 * SECOND


async def has_read(mail, count):
    return (await mail.bounce_mailboxes.get("main")).messages == count


async def test_a_folder_that_is_made_anew_or_swapped_is_read_from_its_start(
    start_reading, account, clock
):
    name = "R&APw-ckl&AOQ-ufer"
    mail = await start_reading(folder="Rückläufer")
    first = await bounce_of(mail, "ada")
    account.imap.create(name)
    account.receive(clock.now(), first, folder=name)
    assert await read(mail) == ("ok", 1, 1)
    await mail.suppressions.remove("ada@example.com")

    account.imap.delete(name)
    account.imap.create(name)
    account.receive(clock.now(), await bounce_of(mail, "bo"), first, folder=name)
    assert await read(mail) == ("ok", 3, 3)
    assert await suppressed(mail) == {"bo"}

    account.receive(clock.now(), await bounce_of(mail, "cy"), NOTE, NOTE)
    validity = int(account.imap.status("INBOX", "(UIDVALIDITY)")[1][0].split()[-1][:-1])
    await sql(mail, "UPDATE mailsvc_bounce_mailboxes SET uid_validity = :v", v=validity)
    assert await read(await start_reading()) == ("ok", 6, 4)


async def test_a_message_that_cannot_be_read_holds_up_no_other_and_is_tried_again(
    start_reading, account, clock, monkeypatch
):
    def read_report(data):
        if b"Poison" in data:
            raise ValueError("Poison")
        return real(data)

    real = rounds.read_report
    monkeypatch.setattr(rounds, "read_report", read_report)
    mail = await start_reading()
    poison = NOTE.replace(b"Monday", b"Poison")
    account.receive(clock.now(), poison, await bounce_of(mail, "ada"), await bounce_of(mail, "bo"))
    file = account.file_with(b" ada@")
    file.chmod(0)
    for _ in range(2):
        state = await mail.bounce_mailboxes.read("main")
    assert (state.state, await suppressed(mail)) == ("failing", {"bo"})
    assert "could not fetch the message with UID 2" in state.last_error

    file.chmod(0o600)
    for _ in range(rounds.MOST_TRIES - 1):
        state = await mail.bounce_mailboxes.read("main")
    assert (state.state, state.messages, state.skipped) == ("ok", 2, 1)
    assert await suppressed(mail) == {"ada", "bo"}


@pytest.mark.both_databases
async def test_the_position_moves_only_with_the_bounces_own_transaction(
    start_reading, account, clock
):
    def fail(conn, events):
        raise StoreError("the disk is full")

    mail = await start_reading()
    account.receive(clock.now(), await bounce_of(mail, "ada"))
    mail.parts.lifecycle.observers.append(fail)
    with pytest.raises(StoreError):
        await read(mail)
    assert await sql(mail, "SELECT last_uid, holder FROM mailsvc_bounce_mailboxes") == [(0, None)]
    mail.parts.lifecycle.observers.pop()
    assert (await read(mail), await suppressed(mail)) == (("ok", 1, 1), {"ada"})
