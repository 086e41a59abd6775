"""Maintenance runs by itself, once for all processes, however often they restart."""

import asyncio
from datetime import timedelta

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE
from tests.support.mail import count_rows, database_away, drained, send_many, statements_of
from tests.support.waiting import at_rest, eventually


async def with_a_finished_job(mail):
    await send_many(mail, 1)
    await drained(mail)
    return mail


async def jobs_are_pruned(mail):
    async def none_left():
        return await count_rows(mail, "jobs") == 0

    return await eventually(none_left)


@pytest.mark.both_databases
async def test_one_process_of_several_gets_each_turn(start, clock):
    schedules = [(await start()).parts.retention_schedule for _ in range(3)]

    async def turns(after):
        clock.advance(after)
        return sum(await asyncio.gather(*(s.maintain_if_due() for s in schedules)))

    assert [await turns(after) for after in (MINUTE, HOUR, 30 * MINUTE, 30 * MINUTE)] == [
        0,
        1,
        0,
        1,
    ]
    assert await turns(-DAY) == 1, "a clock that was set back must not put it off for a day"


async def test_the_timer_runs_it_again_and_again(start, clock):
    mail = await start(maintenance_seconds=0.05)
    for _ in range(2):
        await with_a_finished_job(mail)
        clock.advance(8 * DAY)
        assert await jobs_are_pruned(mail)


async def test_a_service_that_never_stays_up_for_an_hour_is_maintained(start, clock):
    await (await with_a_finished_job(await start())).stop()
    clock.advance(8 * DAY)

    assert await jobs_are_pruned(await start())


async def test_a_run_cut_short_by_a_shutdown_is_taken_up_at_the_next_start(start, clock):
    first, began = await with_a_finished_job(await start(maintenance_seconds=0.05)), asyncio.Event()

    async def never_ending():
        began.set()
        await asyncio.Event().wait()

    first.retention.run = never_ending
    clock.advance(8 * DAY)
    await began.wait()
    await first.stop()

    assert await jobs_are_pruned(await start(maintenance_seconds=0.05))


async def test_a_failed_run_is_logged_and_the_next_one_works(mail, clock, caplog):
    await with_a_finished_job(mail)
    clock.advance(8 * DAY)
    with database_away(mail):
        await mail.parts.retention_schedule.maintain_if_due()
    assert "retention failed" in caplog.text

    await mail.parts.retention_schedule.maintain_if_due()
    assert await count_rows(mail, "jobs") == 0


async def test_nothing_is_asked_of_the_database_between_runs(mail, clock):
    await at_rest(mail)
    with statements_of(mail) as statements:
        for _ in range(10):
            clock.advance(MINUTE)
            await at_rest(mail)

    assert statements
    assert not [statement for statement in statements if "maintained_at" in statement]


async def test_the_timer_does_not_wait_out_a_step_back_of_the_clock(start, clock):
    mail = await with_a_finished_job(await start(maintenance_seconds=0.05))
    # To APScheduler, a step back is its next run moving away.
    [job] = mail.parts.retention_schedule._scheduler.get_jobs()
    job.modify(next_run_time=job.next_run_time + timedelta(hours=1))
    await at_rest(mail)
    clock.advance(8 * DAY)
    assert await jobs_are_pruned(mail)
