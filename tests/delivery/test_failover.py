"""Several providers: order, routing, live changes and pacing."""

import pytest

from mailsvc import DeliveryError, InvalidRequestError, UnavailableError
from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND, Clock
from tests.support.mail import HELLO, drained, finished, hello, send_many, sql, statements_of
from tests.support.smtp import Hold, SmtpServer
from tests.support.waiting import at_rest, eventually, reaches

NOT_VERIFIED = "554 Message rejected: Email address is not verified"


@pytest.fixture
def spare():
    with SmtpServer() as server:
        yield server


@pytest.fixture
def start_with(start, smtp, spare):
    async def start_with(first=(), second=(), **arguments):
        providers = {"first": smtp.fields(**dict(first)), "second": spare.fields(**dict(second))}
        return await start(smtp_url=None, providers=providers, **arguments)

    return start_with


@pytest.mark.parametrize(
    ("stage", "reply"),
    [("connect", "421 4.3.2 Down"), ("dot", "554 5.2.0 SendAsDenied"), ("dot", NOT_VERIFIED)],
)
async def test_the_next_provider_is_tried_within_the_same_attempt(
    start_with, smtp, spare, stage, reply
):
    mail = await start_with()
    smtp.on(stage, reply)
    record = await reaches(mail, (await mail.send(**HELLO)).id, "sent")
    [attempt] = record.attempts
    assert (attempt.provider, record.provider, len(spare.messages)) == ("second", "second", 1)
    assert [(t.provider, reply in t.reply) for t in attempt.failed_over] == [("first", True)]
    assert (await mail.suppressions.list()).data == []


async def test_a_sender_that_every_provider_refuses_fails_at_once(start_with, smtp, spare):
    mail = await start_with()
    for server in (smtp, spare):
        server.on("dot", NOT_VERIFIED)
    with pytest.raises(DeliveryError, match="not verified"):
        await mail.send_inline(**HELLO)


async def test_a_refused_sender_waits_for_a_provider_that_is_only_away(
    start_with, smtp, spare, clock
):
    mail = await start_with()
    smtp.on("connect", "421 4.3.2 Down", times=1)
    spare.on("dot", NOT_VERIFIED)
    record = await reaches(mail, (await mail.send(**HELLO)).id, "sent", advancing=clock, by=100)
    assert (record.attempt_count, record.provider) == (2, "first")


async def test_nothing_is_lost_when_the_first_provider_dies_in_mid_stream(start_with, smtp, spare):
    mail = await start_with(clock=Clock())
    smtp.on("mail", lambda _: hold if len(smtp.messages) >= 40 else None)
    hold = Hold()
    await send_many(mail, 200)
    await eventually(hold.reached.is_set)
    smtp.stop()
    assert (await drained(mail)).total_failed == 0
    assert len({message.parsed["Subject"] for message in smtp.messages + spare.messages}) == 200
    assert len(spare.messages) > 100


async def test_mail_is_routed_by_sender_domain_or_by_choice(start_with, smtp, spare):
    mail = await start_with(
        {"from_domains": ["shop.example"]}, {"from_domains": ["shop.example", "b.example"]}
    )
    await mail.send_inline(**HELLO, from_="a@SHOP.example")
    await mail.send_inline(**HELLO, from_="a@b.example")
    await mail.send_inline(**HELLO, from_="a@shop.example", providers=["second"])
    assert (len(smtp.messages), len(spare.messages)) == (1, 2)
    with pytest.raises(InvalidRequestError, match=r"from: no provider sends for 'example.com'"):
        await mail.send(**HELLO)
    with pytest.raises(InvalidRequestError, match="providers: there is no provider 'third'"):
        await mail.send(**HELLO, providers=["third"])


async def test_a_provider_that_hangs_holds_up_only_its_own_mail(start_with, smtp):
    mail = await start_with()
    smtp.on("rcpt", Hold())
    await send_many(mail, 30, providers=["first"], priority="high")
    await reaches(mail, (await mail.send(**HELLO, providers=["second"])).id, "sent")


async def test_the_log_provider_never_catches_what_a_real_one_fails(start, smtp):
    mail = await start(providers={"log": {"kind": "log"}}, retries=0)
    smtp.on("connect", "421 4.3.2 Down")
    with pytest.raises(DeliveryError, match="421"):
        await mail.send_inline(**HELLO)
    assert (await mail.send_inline(**HELLO, providers=["log"])).status == "sent"
    await mail.providers.update("smtp", {"enabled": False})
    with pytest.raises(UnavailableError, match="off: smtp"):
        await mail.send(**HELLO)


async def test_mail_waits_for_a_provider_that_was_switched_off(start, smtp):
    api = await start(worker=False)
    result = await api.send(**HELLO)
    await api.providers.update("smtp", {"enabled": False})
    worker = await start()
    await at_rest(worker)
    assert smtp.messages == []
    await api.providers.update("smtp", {"enabled": True})
    assert (await reaches(api, result.id, "sent")).attempt_count == 1


async def test_a_live_change_drops_nothing_in_flight(start, smtp, spare):
    mail = await start(smtp_url=None)
    await mail.providers.put("main", smtp.fields())
    smtp.on("dot", hold := Hold())
    flying = await mail.send(**HELLO)
    await eventually(hold.reached.is_set)
    await mail.providers.put("main", spare.fields())
    await mail.send_inline(**HELLO)
    hold.release()
    assert (await reaches(mail, flying.id, "sent")).attempt_count == 1
    assert (len(smtp.messages), len(spare.messages)) == (1, 1)
    await eventually(lambda: smtp.open_connections == 0)


async def test_saving_a_provider_closes_its_breaker(start):
    with SmtpServer(login=("shop", "right")) as server:
        mail = await start(smtp_url=None)
        await mail.providers.put("main", server.fields(password="wrong", connections=1))
        ids = await send_many(mail, 10)
        await at_rest(mail)
        assert (await mail.send_inline(**HELLO)).status == "queued"
        await mail.providers.update("main", {"password": "right"})
        await reaches(mail, ids[-1], "sent")


async def test_waiting_for_the_rate_costs_no_attempt_and_no_polling(start, smtp, clock):
    mail = await start(smtp_url=smtp.url(rate="5/h"), retries=0)
    ids = await send_many(mail, 8)
    await at_rest(mail)
    with statements_of(mail) as statements:
        clock.advance(20 * SECOND)
        await at_rest(mail)
    assert [s for s in statements if "mailsvc_jobs" in s] == []
    clock.advance(HOUR - 21 * SECOND)
    await at_rest(mail)
    assert len(smtp.messages) == 5
    clock.advance(3 * SECOND)
    await drained(mail)
    assert [(await mail.emails.get(id)).attempt_count for id in ids] == [1] * 8


async def test_a_rate_holds_across_a_restart(start, smtp):
    url = smtp.url(rate="3/h")
    first = await start(smtp_url=url)
    await send_many(first, 2)
    await drained(first)
    await first.stop()
    second = await start(smtp_url=url)
    await send_many(second, 5)
    await at_rest(second)
    assert len(smtp.messages) == 3


async def test_bulk_leaves_a_fifth_of_the_rate_for_other_mail(start, smtp):
    mail = await start(smtp_url=smtp.url(rate="10/h"))
    await send_many(mail, 30, priority="bulk")
    await at_rest(mail)
    assert len(smtp.messages) == 8
    assert (await mail.send_inline(**HELLO, priority="high")).status == "sent"


async def test_high_mail_takes_the_very_next_connection(start, smtp):
    mail = await start(smtp_url=smtp.url(connections=1))
    smtp.on("dot", hold := Hold())
    await send_many(mail, 30, priority="bulk")
    await eventually(hold.reached.is_set)
    await mail.send(**hello(subject="urgent"), priority="high")
    hold.release()
    await drained(mail)
    assert smtp.messages[1].parsed["Subject"] == "urgent"


@pytest.mark.parametrize(("rate", "overflow"), [("2/h", 0), ("2/d", 3)])
async def test_a_rate_is_waited_for_but_a_spent_day_is_skipped(
    start_with, smtp, spare, rate, overflow
):
    mail = await start_with({"rate": rate})
    await send_many(mail, 5)
    await at_rest(mail)
    assert (len(smtp.messages), len(spare.messages)) == (2, overflow)


async def test_a_spent_quota_is_held_and_not_hammered(start, smtp, clock):
    mail = await start(smtp_url=smtp.url(connections=1), retries=0)
    smtp.on("mail", "550 5.4.5 Daily user sending quota exceeded")
    await send_many(mail, 20)
    for _ in range(30):
        await at_rest(mail)
        clock.advance(MINUTE)
    await at_rest(mail)
    assert sum(command.startswith("MAIL") for command in smtp.commands) <= 3
    assert (await mail.providers.get("smtp"))["health"]["state"] == "held"
    smtp.reset()
    clock.advance(DAY)
    assert ((await drained(mail)).total_failed, len(smtp.messages)) == (0, 20)


async def test_the_log_provider_never_takes_mail_accepted_for_another(start, smtp):
    mail = await start(smtp_url=None)
    await mail.providers.put("real", smtp.fields())
    await mail.providers.put("log", {"kind": "log", "order": 9})
    await mail.queue.pause()
    waiting = await mail.send(**HELLO)
    await mail.providers.delete("real")
    await mail.queue.resume()
    assert (await reaches(mail, (await mail.send(**HELLO)).id, "sent")).provider == "log"
    await mail.providers.put("real", smtp.fields(order=10))
    assert (await reaches(mail, waiting.id, "sent")).provider == "real"


async def test_sender_domains_share_a_lane_until_a_provider_names_one(start, smtp, spare):
    mail = await start()
    await mail.queue.pause()
    ids = [(await mail.send(**HELLO, from_=f"a@d{number}.example")).id for number in range(3)]
    assert len(await sql(mail, "SELECT DISTINCT lane FROM mailsvc_jobs")) == 1
    await mail.providers.update("smtp", {"enabled": False})
    await mail.providers.put("own", spare.fields(from_domains=["d1.example"]))
    await mail.queue.resume()
    await reaches(mail, ids[1], "sent")
    await mail.providers.update("smtp", {"enabled": True})
    await drained(mail)
    assert (len(smtp.messages), len(spare.messages)) == (2, 1)


async def test_no_budget_is_spent_while_the_only_willing_provider_is_down(
    start_with, smtp, spare, clock
):
    mail = await start_with(retries=5)
    smtp.on("dot", NOT_VERIFIED)
    spare.on("connect", "421 4.3.2 Down")
    result = await mail.send(**HELLO)
    for _ in range(10):
        await at_rest(mail)
        clock.advance(10 * MINUTE)
    spare.reset()
    await reaches(mail, result.id, "sent", advancing=clock, by=5 * SECOND)


async def test_urgent_inline_mail_takes_the_next_rate_slot(start, smtp, clock):
    mail = await start(smtp_url=smtp.url(rate="1/s"))
    await send_many(mail, 5)
    await at_rest(mail)
    result = await finished(
        mail.send_inline(**hello(subject="urgent"), priority="high"), clock, by=20
    )
    assert (result.status, smtp.messages[1].parsed["Subject"]) == ("sent", "urgent")
