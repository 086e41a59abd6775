"""Delivering events: retries, isolation, and what becomes of a backlog."""

import pytest
from sqlalchemy import select

from mailsvc.model.clock import DAY, MINUTE, SECOND
from mailsvc.store.tables.queue import jobs
from mailsvc.webhooks.job import SLOTS_PER_ENDPOINT
from tests.support.endpoint import Answer, Endpoint
from tests.support.waiting import at_rest, eventually

HELLO = {"to": "ada@example.com", "subject": "Hi", "text": "Hello"}


async def health_once(mail, hook, condition, **options):
    async def look():
        health = await mail.webhooks.health(hook.id)
        return health if condition(health) else None

    return await eventually(look, **options)


@pytest.mark.both_databases
async def test_a_retry_has_the_same_id_and_body_and_a_new_timestamp(mail, hook, endpoint, clock):
    endpoint.script(Answer(429, {"Retry-After": "90"}), 404)
    sent = await mail.send(**HELLO)
    health = await health_once(mail, hook, lambda health: health.failures)
    [failure] = health.failures
    assert (health.backlog, failure.email_id, failure.attempts) == (1, sent.id, 1)
    assert failure.error == "HTTP 429 Too Many Requests"
    assert (failure.next_attempt_at - failure.tried_at).seconds == 90

    clock.advance(90 * SECOND)
    health = await health_once(mail, hook, lambda health: not health.backlog, advancing=clock)
    first, _, third = endpoint.requests
    assert first.headers["webhook-id"] == third.headers["webhook-id"] == failure.event_id
    assert first.body == third.body
    assert first.headers["webhook-timestamp"] < third.headers["webhook-timestamp"]
    assert health.failures == []


async def test_a_hanging_endpoint_delays_no_mail_and_no_other_endpoint(mail, hook, endpoint, smtp):
    with Endpoint() as hanging:
        hanging.hang()
        for path in "abc":
            await mail.webhooks.create(endpoint=f"{hanging.url}/{path}", events=["email.sent"])
        await mail.send_batch([HELLO] * 20)

        await endpoint.received(20)
        await hanging.received(3 * SLOTS_PER_ENDPOINT)
        assert (len(smtp.messages), len(hanging.requests)) == (20, 3 * SLOTS_PER_ENDPOINT)
        hanging.release()
        await hanging.received(60)


async def test_a_failing_endpoint_is_probed_rather_than_sent_its_whole_backlog(
    mail, hook, endpoint, smtp, clock
):
    endpoint.status = 500
    await mail.send_batch([HELLO] * 30)
    await health_once(mail, hook, lambda health: health.backlog == 30)
    await endpoint.received(5)
    await at_rest(mail)
    tried = len(endpoint.requests)
    assert tried < 5 + SLOTS_PER_ENDPOINT

    clock.advance(MINUTE)
    await endpoint.received(tried + 1)
    await at_rest(mail)
    assert len(endpoint.requests) == tried + 1

    endpoint.status = 200
    clock.advance(MINUTE)
    await health_once(mail, hook, lambda health: not health.backlog)
    assert len(endpoint.requests) == tried + 1 + 30


@pytest.mark.both_databases
async def test_gone_makes_a_dead_letter_that_can_be_replayed(mail, hook, endpoint):
    endpoint.script(410)
    await mail.send(**HELLO)
    [failure] = (await health_once(mail, hook, lambda health: health.dead_letters)).failures
    assert failure.next_attempt_at is None

    await mail.queue.replay(ids=[failure.job_id])
    first, second = await endpoint.received(2)
    assert first.headers["webhook-id"] == second.headers["webhook-id"]


async def test_the_guard_is_asked_again_when_an_event_is_sent(start, endpoint):
    first = await start()
    hook = await first.webhooks.create(endpoint=endpoint.url, events=["email.sent"])
    await first.stop()
    mail = await start(webhook_allow=None)
    await mail.send(**HELLO)

    health = await health_once(mail, hook, lambda health: health.dead_letters)
    assert "WEBHOOK_ALLOW" in health.failures[0].error
    assert endpoint.requests == []


async def test_a_disabled_webhook_keeps_its_backlog_for_three_days(mail, hook, endpoint, clock):
    async def fail_and_disable(requests):
        endpoint.script(500)
        await mail.send(**HELLO)
        await health_once(mail, hook, lambda health: health.failures)
        await mail.webhooks.update(hook.id, status="disabled")
        clock.advance(DAY)
        await at_rest(mail)
        assert len(endpoint.requests) == requests

    await fail_and_disable(1)
    await mail.webhooks.update(hook.id, status="enabled")
    await health_once(mail, hook, lambda health: not health.backlog)

    await fail_and_disable(3)
    clock.advance(2 * DAY)
    health = await health_once(mail, hook, lambda health: health.dead_letters)
    assert health.failures[0].error == "expired"


@pytest.mark.both_databases
async def test_deleting_a_webhook_drops_its_backlog_and_dead_letters(mail, hook, endpoint):
    endpoint.script(410, 500)
    await mail.send_batch([HELLO] * 2)
    await health_once(mail, hook, lambda health: len(health.failures) == 2)

    await mail.webhooks.delete(hook.id)
    assert (await mail.queue.state()).queue.messages == []


async def test_an_event_written_without_a_worker_goes_once_there_is_one(start, endpoint):
    producer = await start(worker=False)
    await producer.webhooks.create(endpoint=endpoint.url, events=["email.sent"])
    sent = await producer.send_inline(**HELLO)
    await producer.stop()
    assert endpoint.requests == []

    await start()
    [request] = await endpoint.received()
    assert request.json()["data"]["email_id"] == sent.id


@pytest.mark.both_databases
async def test_a_finished_job_keeps_no_address(mail, hook, endpoint):
    sent = await mail.send_inline(**HELLO)
    await mail.news.record(sent.id, type="bounced", detail="ada@example.com is full")
    await endpoint.received(2)
    await health_once(mail, hook, lambda health: not health.backlog)

    kept = await mail.core.database.read(lambda conn: conn.scalars(select(jobs.c.payload)).all())
    assert len(kept) == 3
    assert "ada@" not in "".join(kept)
