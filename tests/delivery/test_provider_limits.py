"""Mail that is too large for a provider, or has more recipients than it takes at once."""

import itertools

import pytest

from mailsvc import DeliveryError
from mailsvc.model.clock import HOUR, MINUTE
from tests.support.mail import HELLO, hello
from tests.support.smtp import DROP, Hold, SmtpServer
from tests.support.waiting import at_rest, eventually, reaches

EVERYONE = [f"user{number:02}@example.com" for number in range(61)]
TO_EVERYONE = hello(to=EVERYONE[:1], bcc=EVERYONE[1:])
LARGE = hello(text="Many words.\n" * 500)


@pytest.fixture
def spare():
    with SmtpServer() as server:
        yield server


@pytest.fixture
async def both(start, smtp, spare):
    return await start(smtp_url=None, providers={"first": smtp.fields(), "second": spare.fields()})


def reached(*servers):
    return sorted(to for s in servers for message in s.messages for to in message.recipients)


def second_time(action):
    calls = itertools.count(1)
    return lambda _: action if next(calls) == 2 else None


@pytest.mark.parametrize("hidden", [(), ("SIZE",)], ids=["announced", "after-upload"])
async def test_a_large_message_goes_to_the_provider_that_takes_it(both, smtp, spare, hidden):
    smtp.size, smtp.hide = 3000, hidden
    record = await reaches(both, (await both.send(**LARGE)).id, "sent")
    assert (record.provider, record.attempt_count, len(spare.messages)) == ("second", 1, 1)
    assert (await both.providers.get("first"))["health"]["state"] == "ok"
    assert (await reaches(both, (await both.send(**HELLO)).id, "sent")).provider == "first"


async def test_a_message_too_large_for_every_provider_fails_at_once(both, smtp, spare):
    smtp.size = spare.size = 3000
    record = await reaches(both, (await both.send(**LARGE)).id, "failed")
    assert (record.attempt_count, record.recipients[0].reply[:3]) == (1, "552")


async def test_a_large_message_waits_for_a_provider_that_is_only_away(both, smtp, spare, clock):
    smtp.size = 3000
    spare.on("connect", "421 4.3.2 Down", times=1)
    record = await reaches(both, (await both.send(**LARGE)).id, "sent", advancing=clock, by=100)
    assert (record.provider, record.attempt_count) == ("second", 2)


@pytest.mark.parametrize(("most", "messages"), [(50, 2), (10, 8), (1, 61)])
async def test_too_many_recipients_are_split_and_each_gets_it_once(mail, smtp, most, messages):
    smtp.most_recipients = most
    record = await reaches(mail, (await mail.send(**TO_EVERYONE)).id, "sent")
    assert (reached(smtp), len(smtp.messages)) == (EVERYONE, messages)
    assert len({message.data for message in smtp.messages}) == 1
    assert {recipient.status for recipient in record.recipients} == {"sent"}
    assert [(a.outcome, a.failed_over) for a in record.attempts] == [("sent", [])]


async def test_recipients_refused_as_too_many_follow_in_the_same_attempt(mail, smtp):
    taken = []
    smtp.on("mail", lambda _: taken.clear())
    smtp.on("rcpt", lambda to: taken.append(to) if len(taken) < 25 else "452 Too many recipients")
    record = await reaches(mail, (await mail.send(**TO_EVERYONE)).id, "sent")
    assert [len(message.recipients) for message in smtp.messages] == [25, 25, 11]
    assert (reached(smtp), record.attempt_count) == (EVERYONE, 1)


async def test_a_dead_mailbox_among_too_many_is_asked_for_once(mail, smtp):
    smtp.most_recipients = 50
    smtp.on("rcpt", lambda to: "550 5.1.1 No such user" if to == EVERYONE[0] else None)
    await reaches(mail, (await mail.send(**TO_EVERYONE)).id, "sent")
    assert reached(smtp) == EVERYONE[1:]
    assert smtp.commands.count(f"RCPT TO:<{EVERYONE[0]}>") == 1


async def test_only_the_groups_that_are_left_fail_over(both, smtp, spare):
    smtp.most_recipients = 20
    smtp.on("dot", second_time("454 Throttling failure: Maximum sending rate exceeded"))
    await reaches(both, (await both.send(**TO_EVERYONE)).id, "sent")
    assert (reached(smtp), reached(spare)) == (EVERYONE[:16], EVERYONE[16:])


async def test_only_an_unconfirmed_group_gets_it_again(mail, smtp, clock):
    smtp.most_recipients = 50
    smtp.on("dot", second_time(DROP))
    await reaches(mail, (await mail.send(**TO_EVERYONE)).id, "sent", advancing=clock, by=100)
    assert reached(smtp) == sorted(EVERYONE + EVERYONE[31:])


async def test_a_stop_between_groups_repeats_nothing(start, smtp, clock):
    mail, hold = await start(shutdown_seconds=0.05), Hold()
    smtp.most_recipients = 50
    smtp.on("mail", lambda _: hold if smtp.messages else None)
    sent = await mail.send(**TO_EVERYONE)
    await eventually(hold.reached.is_set)
    await mail.stop()
    smtp.reset()
    record = await reaches(await start(), sent.id, "sent", advancing=clock, by=100)
    assert (reached(smtp), record.attempts[0].outcome) == (EVERYONE, "partial")


async def test_a_server_for_which_one_is_too_many_is_not_asked_for_each(start, smtp):
    mail = await start(retries=0)
    smtp.on("dot", "554 Too many recipients")
    with pytest.raises(DeliveryError, match="Too many recipients"):
        await mail.send_inline(**TO_EVERYONE)
    assert smtp.commands.count("DATA") == 7  # 61, 31, 16, 8, 4, 2 and 1.


async def test_each_group_counts_against_the_rate(start, smtp, clock):
    mail = await start(smtp_url=smtp.url(rate="3/h"))
    smtp.most_recipients = 50
    await reaches(mail, (await mail.send(**TO_EVERYONE)).id, "sent")
    later = await mail.send(**HELLO)
    await at_rest(mail)
    assert len(smtp.messages) == 2
    clock.advance(HOUR + MINUTE)
    await reaches(mail, later.id, "sent")


async def test_declared_limits_are_kept_before_anything_is_offered(start, smtp, spare):
    first = smtp.fields(max_recipients=25, max_bytes=3000)
    mail = await start(smtp_url=None, providers={"first": first, "second": spare.fields()})
    record = await reaches(mail, (await mail.send(**LARGE)).id, "sent")
    assert (record.provider, smtp.connections) == ("second", 0)
    assert "max_bytes is 3,000" in record.attempts[0].failed_over[0].reply
    assert (await mail.providers.get("first"))["health"]["state"] == "unused"
    await reaches(mail, (await mail.send(**LARGE, providers=["first"])).id, "failed")

    await reaches(mail, (await mail.send(**TO_EVERYONE)).id, "sent")
    assert [len(message.recipients) for message in smtp.messages] == [25, 25, 11]
    assert (reached(smtp), smtp.commands.count("DATA")) == (EVERYONE, 3)


async def test_each_provider_decides_on_signing_and_raw_is_what_was_taken(start, smtp, spare):
    mail = await start(smtp_url=None)
    await mail.dkim.create("example.com")
    for signs in (True, False):
        await mail.providers.put("first", smtp.fields(), dkim=signs)
        await mail.providers.put("second", spare.fields(), dkim=not signs, order=1)
        later = await mail.send(**HELLO, scheduled_at="2099-01-01T00:00:00Z")
        assert (await mail.emails.raw(later.id)).startswith(b"DKIM-Signature") is signs
        direct = await mail.send_inline(**HELLO)
        smtp.on("mail", "553 Not your address", times=1)
        failed_over = await mail.send_inline(**HELLO)
        await mail.providers.update("first", dkim=not signs)
        for sent, server, is_signed in ((direct, smtp, signs), (failed_over, spare, not signs)):
            assert server.messages[-1].data.startswith(b"DKIM-Signature") is is_signed
            assert await mail.emails.raw(sent.id) == server.messages[-1].data
