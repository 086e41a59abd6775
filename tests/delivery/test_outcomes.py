"""What real servers do, and what becomes of the email."""

import asyncio

import pytest

from mailsvc import ConflictError, DeliveryError
from mailsvc.model.clock import DAY, HOUR, MINUTE, SECOND
from tests.support.mail import HELLO, database_away, drained, hello, send_many
from tests.support.smtp import DROP, Hold, SmtpServer
from tests.support.waiting import at_rest, eventually, reaches

THREE = hello(to=["a@example.com", "b@example.com", "c@example.com"])


def refusing(address, reply):
    return lambda asked: reply if asked == address else None


def statuses(record):
    return [recipient.status for recipient in record.recipients]


async def suppressed(mail):
    return [entry.email for entry in (await mail.suppressions.list()).data]


async def pass_time(mail, clock, duration, step):
    for _ in range(duration // step):
        await at_rest(mail)
        clock.advance(step)
    await at_rest(mail)


async def test_a_dead_mailbox_fails_alone_and_is_suppressed(mail, smtp):
    smtp.on("rcpt", refusing("b@example.com", "550 5.1.1 No such user"))
    record = await reaches(mail, (await mail.send(**THREE)).id, "sent")
    assert statuses(record) == ["sent", "failed", "sent"]
    assert record.error == "b@example.com: 550 5.1.1 No such user"
    assert [message.recipients for message in smtp.messages] == [["a@example.com", "c@example.com"]]
    assert (await suppressed(mail), record.attempts[0].outcome) == (["b@example.com"], "partial")
    assert (await mail.send(**hello(to="B@example.com"))).status == "suppressed"


async def test_a_retry_goes_only_to_who_was_deferred(mail, smtp, clock):
    smtp.on("rcpt", refusing("b@example.com", "451 4.7.1 Greylisted"), times=1)
    record = await reaches(mail, (await mail.send(**THREE)).id, "sent", advancing=clock, by=100)
    assert (statuses(record), record.error) == (["sent"] * 3, None)
    assert [m.recipients for m in smtp.messages] == [
        ["a@example.com", "c@example.com"],
        ["b@example.com"],
    ]
    assert smtp.messages[0].data == smtp.messages[1].data


async def test_an_email_that_anyone_got_ends_sent_when_the_budget_runs_out(start, smtp):
    mail = await start(retries=0)
    smtp.on("rcpt", refusing("b@example.com", "451 4.2.0 Busy"))
    record = await reaches(mail, (await mail.send(**THREE)).id, "sent")
    assert (statuses(record), record.error) == (
        ["sent", "failed", "sent"],
        "b@example.com: 451 4.2.0 Busy",
    )
    assert (await drained(mail)).total_failed == 0


@pytest.mark.parametrize(
    ("stage", "reply"),
    [
        ("rcpt", "550 5.7.1 Refused by policy"),
        ("rcpt", "550 5.1.8 Sender address rejected: Domain not found"),
        ("dot", "552 5.3.4 Message too big"),
    ],
)
async def test_other_lasting_refusals_fail_at_once_and_suppress_nobody(mail, smtp, stage, reply):
    smtp.on(stage, reply)
    with pytest.raises(DeliveryError, match=reply) as failure:
        await mail.send_inline(**HELLO)
    assert (await mail.emails.get(failure.value.id)).attempt_count == 1
    assert await suppressed(mail) == []


async def test_a_mailbox_that_needs_smtputf8_fails_alone_where_it_is_lacking(start):
    with SmtpServer(smtputf8=False) as server:
        mail = await start(smtp_url=server.url())
        result = await mail.send_inline(**hello(to=["用户@example.com", "a@example.com"]))
        record = await mail.emails.get(result.id)
        assert (statuses(record), server.messages[0].recipients) == (
            ["failed", "sent"],
            ["a@example.com"],
        )
        assert "SMTPUTF8" in record.error


async def test_an_hour_of_wrong_passwords_loses_none_of_1000_messages(start, clock):
    with SmtpServer(login=("shop", "right")) as server:
        mail = await start(smtp_url=server.url(), retries=5)
        server.login = ("shop", "changed")
        for _ in range(10):
            await mail.send_batch([HELLO] * 100)
        await pass_time(mail, clock, HOUR, 2 * MINUTE)
        assert server.connections < 60
        assert (await mail.providers.get("smtp"))["health"]["state"] == "down"
        server.login = ("shop", "right")
        clock.advance(MINUTE)
        assert (await drained(mail)).total_failed == 0
        assert len(server.messages) == 1000
        assert (await mail.providers.get("smtp"))["health"]["state"] == "ok"


async def test_two_days_of_deferrals_need_no_replay(start, smtp, clock):
    mail = await start(retries=3)
    smtp.on("data", "451 4.3.0 Try later")
    await send_many(mail, 10)
    await pass_time(mail, clock, 2 * DAY, HOUR)
    smtp.reset()
    clock.advance(MINUTE)
    assert ((await drained(mail)).total_failed, len(smtp.messages)) == (0, 10)


async def test_urgent_mail_that_always_fails_does_not_keep_the_breaker_open(mail, smtp, clock):
    smtp.on("dot", lambda data: "451 4.3.0 Never" if b"poison" in data else None)
    await send_many(mail, 6, text="poison", priority="high")
    await at_rest(mail)
    assert mail.parts.selector.active_providers["smtp"].breaker.is_open
    good = await mail.send(**HELLO, priority="bulk")
    await pass_time(mail, clock, 10 * MINUTE, MINUTE)
    assert (await mail.emails.get(good.id)).status == "sent"


async def test_a_silently_closed_connection_costs_no_attempt(mail, smtp):
    await mail.send_inline(**HELLO)
    smtp.drop_connections()
    assert (await reaches(mail, (await mail.send(**HELLO)).id, "sent")).attempt_count == 1


async def test_a_server_that_hangs_up_every_20_messages_gets_each_once(start, smtp):
    mail = await start(retries=0, smtp_url=smtp.url(connections=1))
    closed_at = set()

    def every_twenty(_):
        count = len(smtp.messages)
        if count and count % 20 == 0 and count not in closed_at:
            closed_at.add(count)
            return "421 4.7.0 Too many messages on this connection"
        return None

    smtp.on("mail", every_twenty)
    await send_many(mail, 70)
    assert ((await drained(mail)).total_failed, len(smtp.messages), smtp.connections) == (0, 70, 4)


async def test_an_answer_that_takes_three_leases_makes_one_copy(start, smtp, clock):
    mail = await start()
    smtp.on("dot", hold := Hold())
    result = await mail.send(**HELLO)
    await eventually(hold.reached.is_set)
    await start()
    for _ in range(10):
        await eventually(lambda: clock.now() + 10 * SECOND in clock.alarms)
        clock.advance(10 * SECOND)
        await mail.core.database.write(mail.runner.renew)
    hold.release()
    record = await reaches(mail, result.id, "sent")
    assert (record.attempt_count, len(smtp.messages)) == (1, 1)


async def test_a_250_while_the_database_is_away_is_recorded_later(mail, smtp, clock):
    smtp.on("dot", hold := Hold())
    result = await mail.send(**HELLO)
    await eventually(hold.reached.is_set)
    with database_away(mail):
        hold.release()
        await eventually(lambda: mail.runner.unrecorded)
        clock.advance(5 * MINUTE)
    record = await reaches(mail, result.id, "sent")
    assert (record.attempt_count, len(smtp.messages)) == (1, 1)


async def test_a_lost_reply_is_unconfirmed_and_the_repeat_is_the_same_message(start, smtp, clock):
    with SmtpServer() as spare:
        mail = await start(smtp_url=[smtp.url(), spare.url()])
        smtp.on("dot", DROP, times=1)
        record = await reaches(mail, (await mail.send(**HELLO)).id, "sent", advancing=clock, by=100)
        assert [attempt.outcome for attempt in record.attempts] == ["unconfirmed", "sent"]
        assert (smtp.messages[0].data, spare.connections) == (smtp.messages[1].data, 0)


async def test_the_third_unconfirmed_attempt_ends_the_email(mail, smtp, clock):
    smtp.on("dot", DROP)
    record = await reaches(mail, (await mail.send(**HELLO)).id, "failed", advancing=clock, by=100)
    assert (len(smtp.messages), record.attempt_count) == (3, 3)
    assert "unconfirmed" in record.error


async def test_a_retry_works_after_a_purge_and_only_on_failed_mail(mail, smtp):
    smtp.on("dot", "554 5.6.0 No", times=1)
    id = (await mail.send(**HELLO)).id
    await reaches(mail, id, "failed")
    await mail.queue.purge(to="ada@example.com")
    await mail.emails.retry(id)
    record = await reaches(mail, id, "sent")
    assert (record.attempt_count, [event.type for event in record.events]) == (2, ["replayed"])
    with pytest.raises(ConflictError, match="only a failed email"):
        await mail.emails.retry(id)


async def test_process_makes_retries_due_but_leaves_scheduled_mail(mail, smtp):
    smtp.on("rcpt", "451 4.7.1 Greylisted", times=1)
    retried = await mail.send(**HELLO)
    await mail.send(**HELLO, scheduled_at="2028-01-01T00:00:00Z")
    await at_rest(mail)
    assert (await mail.queue.process()).made_due == 1
    await reaches(mail, retried.id, "sent")
    assert len(smtp.messages) == 1


@pytest.mark.parametrize(
    "reply",
    [
        "552 Requested action aborted: mailbox message quota exceeded",
        "550 5.7.1 Recipient address rejected: daily receiving limit reached",
        "450 4.7.1 Recipient address rejected: rate limit for this recipient",
    ],
)
async def test_one_mailboxs_limit_does_not_hold_the_provider(mail, smtp, reply):
    smtp.on("rcpt", reply, times=1)
    await mail.send(**HELLO)
    await at_rest(mail)
    assert (await mail.send_inline(**HELLO)).status == "sent"


async def test_fresh_mail_is_the_probe_before_one_that_has_just_failed(mail, smtp, clock):
    smtp.on("rcpt", refusing("bad@example.com", "554 5.7.1 Relay access denied"))
    await mail.send(**hello(to="bad@example.com"))
    await pass_time(mail, clock, 8 * MINUTE, MINUTE)
    clock.advance(1)
    good = await mail.send(**HELLO)
    await pass_time(mail, clock, MINUTE, MINUTE)
    assert (await mail.emails.get(good.id)).status == "sent"


@pytest.mark.parametrize(("stage", "outcome"), [("rcpt", "deferred"), ("dot", "unconfirmed")])
async def test_a_shutdown_leaves_in_doubt_only_what_was_handed_over(
    mail, start, smtp, stage, outcome
):
    smtp.on(stage, hold := Hold(), times=1)
    sending = asyncio.ensure_future(mail.send_inline(**HELLO))
    await eventually(hold.reached.is_set)
    await mail.stop_claiming()
    assert (await sending).status == "queued"
    await mail.stop()
    record = await (await start(worker=False)).emails.get(sending.result().id)
    assert (record.status, [a.outcome for a in record.attempts]) == ("queued", [outcome])
