"""Refusals and deferrals that give no cause: is it the account, or the mail?"""

import itertools

import pytest

from mailsvc.model.clock import HOUR, MINUTE, SECOND
from tests.support.mail import HELLO, drained, hello, send_many
from tests.support.smtp import Hold, SmtpServer
from tests.support.waiting import at_rest, eventually, reaches

REFUSAL = "554 5.7.0 Declined"
on_sqlite = pytest.mark.only_on("sqlite")


def refuse(server, marked=b""):
    """Refuses the messages that contain `marked`, each time with another reference."""
    numbers = itertools.count()
    server.on("dot", lambda data: f"{REFUSAL} (ref {next(numbers)})" if marked in data else None)


def offers(server):
    return server.commands.count("DATA")


async def health(mail, name="smtp"):
    return (await mail.providers.get(name))["health"]


async def totals(mail):
    """How many jobs wait and how many have failed, once nothing more can happen."""
    await at_rest(mail)
    queue = (await mail.queue.state()).queue
    return queue.total_pending, queue.total_failed


@pytest.fixture
async def mail(start, smtp):
    return await start(smtp_url=smtp.url(connections=1), retries=0)


async def test_a_refused_account_loses_four_messages_and_is_probed(mail, start, smtp, clock):
    refuse(smtp)
    ids = await send_many(mail, 20)
    assert (await totals(mail), offers(smtp)) == ((16, 4), 5)
    found = await health(mail)
    assert (found["state"], found["error"]) == ("held", f"{REFUSAL} (ref 4)")
    assert "same refusal" in found["hint"]
    assert REFUSAL in (await mail.emails.get(ids[-1])).waiting_reason

    for wait, expected in ((SECOND, 6), (SECOND, 6), (SECOND, 7), (HOUR, 8)):
        clock.advance(wait)
        await eventually(lambda expected=expected: offers(smtp) >= expected)
        assert (await totals(mail), offers(smtp)) == ((16, 4), expected)
    assert (await mail.metrics.overview()).oldest_wait_seconds >= 3603

    await mail.stop()
    mail = await start(retries=0)
    await mail.send(**HELLO)
    await eventually(lambda: offers(smtp) == 9)
    assert await totals(mail) == (17, 4)

    smtp.reset()
    assert (await drained(mail, advancing=clock)).total_failed == 4
    assert (len(smtp.messages), (await health(mail))["state"]) == (17, "ok")

    refuse(smtp)
    await send_many(mail, 20)
    await eventually(lambda: offers(smtp) >= 31)
    assert await totals(mail) == (16, 8)


async def test_later_mail_passes_a_refused_campaign_which_then_fails(mail, start, smtp):
    refuse(smtp, b"Sale")
    await send_many(mail, 30, text="Sale")
    assert await totals(mail) == (26, 4)
    front = await start(worker=False)
    assert (await front.send_inline(**HELLO)).status == "sent"
    assert ((await drained(mail)).total_failed, (await health(mail))["state"]) == (30, "ok")


@on_sqlite
async def test_urgent_mail_that_was_already_waiting_is_not_held(mail, smtp):
    refuse(smtp, b"Sale")
    await mail.queue.pause(priority="high")
    urgent = await mail.send(**HELLO, priority="high")
    await send_many(mail, 8, text="Sale")
    assert await totals(mail) == (5, 4)
    await mail.queue.resume()
    await reaches(mail, urgent.id, "sent")


@on_sqlite
async def test_a_probe_soon_finds_the_mail_behind_a_campaign(mail, smtp, clock):
    refuse(smtp, b"Sale")
    await mail.queue.pause()
    await send_many(mail, 30, text="Sale")
    behind = await mail.send(**HELLO)
    await mail.queue.resume()
    await eventually(lambda: offers(smtp) == 5)
    for _ in range(2):
        await at_rest(mail)
        clock.advance(MINUTE)
    await reaches(mail, behind.id, "sent")


@on_sqlite
async def test_refusals_that_differ_or_are_interrupted_hold_nothing(mail, smtp):
    for reply in [*[REFUSAL] * 4, "250 Ok", *[REFUSAL] * 4, "554 5.7.0 No", REFUSAL]:
        smtp.on("dot", reply, times=1)
    await send_many(mail, 11)
    assert ((await drained(mail)).total_failed, (await health(mail))["state"]) == (10, "ok")


@on_sqlite
async def test_a_late_answer_to_earlier_mail_releases_nothing(start, smtp):
    mail, slow = await start(smtp_url=smtp.url(connections=2)), Hold()
    smtp.on("dot", slow, times=1)
    early = await mail.send(**HELLO)
    await eventually(slow.reached.is_set)
    refuse(smtp)
    ids = await send_many(mail, 10)

    async def is_held():
        return (await mail.emails.get(ids[-1])).waiting_reason

    await eventually(is_held)
    slow.release()
    await reaches(mail, early.id, "sent")
    assert (await totals(mail), (await health(mail))["state"]) == ((6, 4), "held")


@on_sqlite
async def test_a_test_mail_releases_and_saving_the_provider_starts_afresh(start, smtp):
    mail = await start(smtp_url=None)
    await mail.providers.put("smtp", smtp.fields(connections=1))
    refuse(smtp, b"Sale")
    await send_many(mail, 12, text="Sale")
    assert await totals(mail) == (8, 4)
    await mail.providers.update("smtp", timeout="30s")
    assert await totals(mail) == (4, 8)
    assert (await mail.send_test(to="ada@example.com")).ok
    assert (await drained(mail)).total_failed == 12


@on_sqlite
async def test_a_second_provider_takes_held_mail_or_shares_the_hold(start, smtp):
    with SmtpServer() as spare:
        providers = {"a": smtp.fields(connections=1), "b": spare.fields(connections=1)}
        mail = await start(smtp_url=None, providers=providers)
        refuse(smtp)
        await send_many(mail, 12)
        assert ((await drained(mail)).total_failed, len(spare.messages)) == (0, 12)
        assert ((await health(mail, "a"))["state"], offers(smtp) < 8) == ("held", True)

        refuse(smtp, b"Sale")
        refuse(spare, b"Sale")
        await send_many(mail, 12, text="Sale")
        assert await totals(mail) == (12, 0)
        assert (await reaches(mail, (await mail.send(**HELLO)).id, "sent")).provider == "a"
        assert (await drained(mail)).total_failed == 12
        assert [(await health(mail, name))["state"] for name in "ab"] == ["ok", "ok"]


async def test_a_provider_that_defers_everyone_is_down_and_loses_nothing(start, smtp, clock):
    mail = await start(retries=2)
    smtp.on("rcpt", "451 4.3.0 Temporary lookup failure")
    await send_many(mail, 12)
    for _ in range(4):
        await at_rest(mail)
        clock.advance(10 * SECOND)
    assert await totals(mail) == (12, 0)
    found = await health(mail)
    assert (found["state"], found["error"]) == ("down", "451 4.3.0 Temporary lookup failure")
    assert (await mail.metrics.overview()).oldest_wait_seconds == 40
    metrics = (await mail.metrics.exposition()).decode()
    assert 'mailsvc_queue_oldest_wait_seconds{kind="email.send"} 40.0' in metrics
    assert "mailsvc_providers_usable 0.0" in metrics
    smtp.reset()
    await drained(mail, advancing=clock, by=5 * SECOND)
    assert (len(smtp.messages), (await health(mail))["state"]) == (12, "ok")


@on_sqlite
async def test_one_full_mailbox_is_not_the_providers_fault_but_many_fail_over(start, smtp):
    with SmtpServer() as spare:
        providers = {"a": smtp.fields(connections=1), "b": spare.fields()}
        mail = await start(smtp_url=None, providers=providers)
        smtp.on("rcpt", "452 4.2.2 Mailbox full")
        await send_many(mail, 12)
        assert (await totals(mail), (await health(mail, "a"))["state"]) == ((12, 0), "ok")
        for number in range(9):
            last = await mail.send(**hello(to=f"user{number}@example.com"))
        assert (await reaches(mail, last.id, "sent")).provider == "b"
