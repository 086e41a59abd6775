"""The wall clock is stepped, as by NTP or an operator, while no time passes."""

import asyncio

import pytest

from mailsvc.model.clock import HOUR, MINUTE, SECOND, to_datetime
from mailsvc.queue.queries import jobs
from tests.support.mail import HELLO, finished, send_many, sql
from tests.support.waiting import at_rest, eventually, reaches

either_way = pytest.mark.parametrize("step", [-HOUR, HOUR])


async def after(mail, clock, duration):
    await at_rest(mail)
    clock.advance(duration)
    await at_rest(mail)


async def status_of(mail, id):
    return (await mail.emails.get(id)).status


@either_way
async def test_a_rate_is_kept_to_neither_faster_nor_slower(step, start, smtp, clock):
    mail = await start(smtp_url=smtp.url() + "&rate=1/m")
    ids = await send_many(mail, 2)
    await reaches(mail, ids[0], "sent")
    clock.step(step)
    await after(mail, clock, 40 * SECOND)
    assert await status_of(mail, ids[1]) == "queued"
    await after(mail, clock, 25 * SECOND)
    await reaches(mail, ids[1], "sent")


async def test_a_rate_saved_before_a_step_back_holds_for_one_period(start, smtp, clock):
    rated = {"smtp_url": smtp.url() + "&rate=1/m", "lease_seconds": 5}
    first = await start(**rated)
    await reaches(first, (await first.send(**HELLO)).id, "sent")
    await first.stop()
    clock.step(-HOUR)
    mail = await start(**rated)
    [id] = await send_many(mail, 1)
    await after(mail, clock, 40 * SECOND)
    assert await status_of(mail, id) == "queued"
    await after(mail, clock, 25 * SECOND)
    await reaches(mail, id, "sent")


@pytest.mark.parametrize("restart", [False, True])
async def test_queued_mail_goes_after_a_step_back_and_scheduled_mail_waits(restart, start, clock):
    mail = await start(paused=True)
    [queued] = await send_many(mail, 1)
    times = [clock.now() + wait for wait in (-MINUTE, MINUTE, 10 * MINUTE)]
    scheduled = [(await mail.send(**HELLO, scheduled_at=to_datetime(at))).id for at in times]
    await after(mail, clock, 2 * MINUTE)
    if restart:
        await mail.stop()
    clock.step(-HOUR)
    mail = await start() if restart else mail
    await mail.queue.resume()
    await reaches(mail, queued, "sent")
    for id, at in zip(scheduled, times, strict=True):
        await after(mail, clock, at - clock.now() - 1)
        assert await status_of(mail, id) == "queued"
        clock.advance(1)
        await reaches(mail, id, "sent")


async def test_a_retry_waits_as_long_as_it_would_have(start, smtp, clock):
    mail, _second_worker = await start(), await start()
    smtp.on("rcpt", "450 4.2.0 Greylisted", times=1)
    [id] = await send_many(mail, 1)
    await eventually(lambda: sql(mail, "SELECT 1 FROM mailsvc_jobs WHERE error IS NOT NULL"))
    await at_rest(mail)
    clock.step(-HOUR)
    await reaches(mail, (await mail.send(**HELLO)).id, "sent")
    await after(mail, clock, SECOND // 2)
    assert await status_of(mail, id) == "queued"
    clock.advance(SECOND)
    await reaches(mail, id, "sent")


async def test_replayed_mail_goes_after_a_step_back(mail, smtp, clock):
    smtp.on("rcpt", "550 5.7.1 No", times=1)
    [id] = await send_many(mail, 1)
    await reaches(mail, id, "failed")
    await mail.queue.pause()
    await after(mail, clock, 2 * HOUR)
    await mail.queue.replay(all=True)
    clock.step(-HOUR)
    await mail.queue.resume()
    await reaches(mail, id, "sent")


async def test_an_open_breaker_probes_on_time(mail, smtp, clock):
    smtp.on("mail", "421 4.3.2 Closing", times=5)
    ids = await send_many(mail, 5)
    await eventually(lambda: mail.parts.selector.active_providers["smtp"].breaker.is_open)
    await at_rest(mail)
    clock.step(-HOUR)
    for _ in range(2):
        await after(mail, clock, 2 * SECOND)
    for id in ids:
        await reaches(mail, id, "sent")


async def leased_elsewhere(start, lease):
    """An email whose job another process holds."""
    other = await start(worker=False)
    [id] = await send_many(other, 1)
    [(lane,)] = await sql(other, "SELECT lane FROM mailsvc_jobs")
    [job] = await other.core.database.write(jobs.claim_due, "email.send", lane, 1, 1, lease)
    return id, job


async def test_a_dead_workers_lease_runs_out_on_time_after_a_step_back(start, clock):
    id, _ = await leased_elsewhere(start, MINUTE)
    clock.step(-HOUR)
    mail = await start(lease_seconds=60)
    await after(mail, clock, MINUTE - 1)
    assert await status_of(mail, id) == "queued"
    clock.advance(1)
    await reaches(mail, id, "sent")


async def test_a_step_forward_leaves_a_live_worker_time_to_renew_its_lease(start, clock):
    _, job = await leased_elsewhere(start, MINUTE)
    mail = await start(lease_seconds=60, max_idle_seconds=1)
    await at_rest(mail)
    clock.step(HOUR)
    for _ in range(4):
        await after(mail, clock, 5 * SECOND)
    assert await mail.core.database.write(jobs.renew_leases, [job], MINUTE)


@either_way
async def test_a_step_during_an_attempt_neither_stops_nor_repeats_it(step, mail, smtp, clock):
    active = mail.parts.selector.active_providers["smtp"]
    send = active.instance.provider.send

    async def stepping(outgoing):
        clock.step(step)
        return await send(outgoing)

    active.instance.provider.send = stepping
    [id] = await send_many(mail, 1)
    assert (await reaches(mail, id, "sent")).attempt_count == 1


@either_way
async def test_an_inline_send_is_as_patient_as_ever(step, mail, smtp, clock):
    smtp.on("rcpt", "450 4.2.0 Greylisted", times=1)
    sending = asyncio.create_task(mail.send_inline(**HELLO))
    await eventually(lambda: sql(mail, "SELECT 1 FROM mailsvc_emails WHERE error IS NOT NULL"))
    clock.step(step)
    assert (await finished(sending, clock, by=10)).status == "sent"
