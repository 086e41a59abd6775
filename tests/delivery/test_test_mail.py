"""The test mail."""

import pytest

from mailsvc import ConflictError, InvalidRequestError, UnavailableError
from mailsvc.model.clock import DAY
from tests.support.mail import count_rows, drained, send_many
from tests.support.smtp import SmtpServer
from tests.support.waiting import at_rest

TO = "ada@example.com"


async def test_it_passes_pause_and_suppression_and_gives_the_servers_words(start, smtp):
    mail = await start(worker=False, from_=None)
    smtp.on("dot", "250 2.0.0 Queued as 4F2")
    await mail.queue.pause()
    await mail.suppressions.add(TO)
    result = await mail.send_test(to=TO)
    assert (result.ok, result.provider, result.reply) == (True, "smtp", "250 2.0.0 Queued as 4F2")
    assert (await mail.emails.get(result.id)).status == "sent"


async def test_a_failure_is_one_attempt_and_is_never_retried(start, clock):
    with SmtpServer(login=("shop", "right")) as server:
        url = server.url()
        server.login = ("shop", "changed")
        mail = await start(smtp_url=url)
        result = await mail.send_test(to=TO)
        assert (result.ok, result.stage, result.reply[:3]) == (False, "auth", "535")
        assert "password" in result.hint
        clock.advance(DAY)
        await at_rest(await start(smtp_url=url))
        record = await mail.emails.get(result.id)
        assert (record.status, record.attempt_count, server.connections) == ("failed", 1, 1)
        assert await count_rows(mail, "jobs") == 0
        with pytest.raises(ConflictError, match="never retried"):
            await mail.emails.retry(result.id)


async def test_a_success_passes_the_breaker_and_closes_it(start, smtp):
    mail = await start(smtp_url=smtp.url(connections=1))
    smtp.on("connect", "421 4.3.2 Down")
    await send_many(mail, 8)
    await at_rest(mail)
    smtp.reset()
    assert (await mail.send_test(to=TO)).ok
    await mail.queue.process()
    await drained(mail)


async def test_unsaved_values_are_tried_and_not_saved(start, smtp):
    mail = await start(smtp_url=None)
    with pytest.raises(UnavailableError):
        await mail.send_test(to=TO)
    assert (await mail.send_test(to=TO, overrides=smtp.fields())).ok
    assert (await mail.providers.list()).data == []


async def test_a_stored_secret_is_never_sent_to_a_changed_host(start):
    with SmtpServer(login=("shop", "right")) as ours, SmtpServer(login=("shop", "x")) as other:
        mail = await start(smtp_url=ours.url())
        assert (await mail.send_test(to=TO, provider="smtp", overrides={"timeout": "5s"})).ok
        with pytest.raises(InvalidRequestError, match="password: must be given again"):
            await mail.send_test(to=TO, provider="smtp", overrides={"port": other.port})
        assert other.connections == 0
