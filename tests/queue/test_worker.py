"""The queue with a kind of job that knows no mail."""

import asyncio

import pytest

from mailsvc import InvalidRequestError, MailService
from mailsvc.model.clock import DAY, MINUTE, SECOND
from mailsvc.model.emails import Priority
from mailsvc.queue.handler import Commit, Done, Handler, Retry, Wait, read_payload
from mailsvc.queue.queries import jobs
from mailsvc.queue.queries.jobs import NewJob
from mailsvc.queue.runner import backoff
from tests.support.mail import HELLO, database_away, drained, sql, statements_of
from tests.support.waiting import at_rest, eventually, reaches


class Chores(Handler):
    kind = "chore"
    slots = 3

    def __init__(self):
        self.ran, self.buried = [], []
        self.script = {}
        self.unstartable = set()

    def lane_slots(self, lane):
        return 2 if lane else self.slots

    def start(self, conn, jobs):
        if any(job.payload.decode().strip('"') in self.unstartable for job in jobs):
            raise RuntimeError("cannot start")
        return super().start(conn, jobs)

    async def run(self, job, work):
        name = read_payload(job, str)
        self.ran.append(name)
        return await self.script[name](job) if name in self.script else Done()

    def dead(self, conn, job, error):
        self.buried.append(error)


@pytest.fixture
def chores():
    return Chores()


@pytest.fixture
async def mail(settings, clock, chores):
    mail = MailService(**settings, clock=clock, environ={}, retries=2, shutdown_seconds=0.1)
    mail.parts._handlers.append(chores)
    async with mail:
        yield mail


async def publish(mail, *payloads, kind="chore", **options):
    new = [NewJob(kind=kind, payload=payload, **options) for payload in payloads]
    await mail.core.database.write(jobs.publish, new)


def always(outcome):
    async def run(job):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return run


async def forever(job):
    await asyncio.Event().wait()


def test_waits_double_from_a_second_to_five_minutes():
    for attempts, longest in [(1, SECOND), (2, 2 * SECOND), (5, 16 * SECOND), (300, 5 * MINUTE)]:
        waits = {backoff(attempts) for _ in range(50)}
        assert 0.9 * longest <= min(waits) < max(waits) <= longest


async def test_jobs_run_by_priority_and_then_by_due_time(mail, chores, clock):
    chores.slots = 1
    await mail.queue.pause()
    await publish(mail, "bulk", priority=Priority.BULK, due_at=1)
    await publish(mail, "later")
    await publish(mail, "earlier", due_at=clock.now() - 1, lane="other")
    await publish(mail, "high", priority=Priority.HIGH)
    await mail.queue.resume()
    await drained(mail)
    assert chores.ran == ["high", "earlier", "later", "bulk"]


async def test_future_high_jobs_do_not_hide_a_due_bulk_one(mail, chores, clock):
    await publish(mail, *["tomorrow"] * 10_000, priority=Priority.HIGH, due_at=clock.now() + DAY)
    await publish(mail, "now", priority=Priority.BULK)
    assert await eventually(lambda: chores.ran) == ["now"]


async def test_a_future_job_runs_at_its_time_while_another_in_its_lane_hangs(mail, chores, clock):
    chores.script["hangs"] = forever
    await publish(mail, "soon", due_at=clock.now() + 3 * SECOND)
    await publish(mail, "hangs")
    await eventually(lambda: clock.now() + 3 * SECOND in clock.alarms)
    assert chores.ran == ["hangs"]
    clock.advance(3 * SECOND)
    await eventually(lambda: chores.ran == ["hangs", "soon"])


async def test_a_hanging_lane_or_kind_holds_only_its_own_share(mail, chores):
    chores.script["hangs"] = forever
    await publish(mail, *["hangs"] * 10, lane="stuck")
    await publish(mail, "flows", lane="other")
    await eventually(lambda: "flows" in chores.ran)
    await publish(mail, *["hangs"] * 10, lane="also stuck")
    await reaches(mail, (await mail.send(**HELLO)).id, "sent")
    assert chores.ran.count("hangs") == 3


async def test_a_kind_with_no_handler_is_left_alone(mail, chores):
    await publish(mail, "x", kind="from.a.plugin", expires_at=1)
    await publish(mail, "ours")
    await eventually(lambda: chores.ran)
    await at_rest(mail)
    [left] = (await mail.queue.state()).queue.messages
    assert (left.message_type, left.status, left.retry_count) == ("from.a.plugin", "pending", 0)


@pytest.mark.parametrize("fault", ["run", "start", "commit"])
async def test_a_job_that_always_raises_ends_dead_and_the_rest_flow(mail, chores, clock, fault):
    if fault == "start":
        chores.unstartable.add("bad")
    else:
        failing = RuntimeError("cannot run") if fault == "run" else Commit(lambda conn: 1 / 0)
        chores.script["bad"] = always(failing)
    await publish(mail, "a", "bad", "b")
    await drained(mail, advancing=clock, by=200)
    [letter] = (await mail.queue.failed()).data
    assert (letter.attempts, chores.buried) == (3, [letter.error])
    assert letter.error.startswith(("RuntimeError: cannot", "ZeroDivisionError"))
    assert [name for name in chores.ran if name != "bad"] == ["a", "b"]


async def test_a_job_that_cannot_be_decoded_is_dead_at_once(mail, chores):
    await publish(mail, {"not": "a string"}, "fine")
    await drained(mail)
    [letter] = (await mail.queue.failed()).data
    assert "cannot be decoded" in letter.error
    assert (letter.attempts, chores.ran) == (1, ["fine"])


async def test_waiting_costs_no_budget(mail, chores, clock):
    async def wait_ten_times(job):
        return Wait(clock.now()) if len(chores.ran) <= 10 else Done()

    chores.script["patient"] = wait_ten_times
    await publish(mail, "patient")
    assert (await drained(mail)).total_failed == 0
    assert len(chores.ran) == 11


async def test_a_replay_grants_a_new_budget_and_a_purge_deletes(mail, chores, clock):
    chores.script["bad"] = always(Retry("no", after=0))
    await publish(mail, "bad", "bad")
    await drained(mail)
    first, second = (await mail.queue.failed()).data
    assert (await mail.queue.replay(ids=[first.id])).replayed == 1
    await drained(mail)
    assert len(chores.ran) == 9
    with pytest.raises(InvalidRequestError, match="limit: "):
        await mail.queue.purge(all=True, limit=1)
    assert (await mail.queue.purge(ids=[str(second.id)])).purged == 1
    assert [letter.id for letter in (await mail.queue.failed()).data] == [first.id]


async def test_a_lease_is_renewed_for_as_long_as_the_job_runs(mail, chores, start, clock):
    chores.script["slow"] = forever
    await publish(mail, "slow")
    for _ in range(9):
        await eventually(lambda: clock.now() + 10 * SECOND in clock.alarms)
        clock.advance(10 * SECOND)
    await eventually(lambda: clock.now() + 10 * SECOND in clock.alarms)
    assert (await mail.queue.process()).reaped == 0
    assert (chores.ran, (await mail.queue.state()).queue.stuck_count) == (["slow"], 0)


async def test_a_result_under_a_lost_lease_changes_nothing(mail, chores):
    woken, committed = asyncio.Event(), []

    async def sleeps(job):
        await woken.wait()
        return Commit(lambda conn: committed.append(job) or Done())

    chores.script["late"] = sleeps
    await publish(mail, "late")
    await eventually(lambda: chores.ran)
    await sql(mail, "UPDATE mailsvc_jobs SET lease_token = 7")
    woken.set()
    await at_rest(mail)
    assert committed == []
    assert await sql(mail, "SELECT status, lease_token FROM mailsvc_jobs") == [("processing", 7)]


async def test_a_result_is_kept_while_the_database_is_away(mail, chores, clock):
    answered = asyncio.Event()

    async def waits(job):
        await answered.wait()
        return Done()

    chores.script["once"] = waits
    await publish(mail, "once")
    await eventually(lambda: chores.ran)
    with database_away(mail) as refused:
        answered.set()
        clock.advance(5 * MINUTE)
        await eventually(lambda: mail.runner.unrecorded and len(refused) > 3)
    assert (await drained(mail)).total_failed == 0
    assert chores.ran == ["once"]


async def test_a_stop_hands_back_what_did_not_finish_in_time(mail, chores, start):
    chores.script["slow"] = forever
    await publish(mail, "slow")
    await eventually(lambda: chores.ran)
    await mail.stop()
    [job] = (await (await start(worker=False)).queue.state()).queue.messages
    assert (job.status, job.retry_count) == ("pending", 1)


async def idle_for_ten_minutes(mail, clock):
    await at_rest(mail)
    end = clock.now() + 10 * MINUTE
    with statements_of(mail) as statements:
        while clock.now() < end:
            # Straight to whatever it is waiting for, so that every timer that it has is counted.
            clock.set(min((await eventually(lambda: clock.alarms))[0], end))
            await asyncio.sleep(0.01)
        await eventually(lambda: clock.alarms)
    return statements


@pytest.mark.parametrize("worker", [True, False])
async def test_ten_idle_minutes_take_at_most_40_statements(start, clock, worker):
    mail = await start(worker=worker)
    await mail.send_inline(**HELLO)
    await mail.send(**HELLO, scheduled_at="2028-01-01T00:00:00Z")
    assert 19 <= len(await idle_for_ten_minutes(mail, clock)) <= 40


async def test_a_paused_backlog_is_as_cheap_as_an_empty_queue(mail, clock):
    await mail.queue.pause()
    await publish(mail, *["held"] * 100)
    assert len(await idle_for_ten_minutes(mail, clock)) <= 40


async def test_what_sent_no_signal_is_noticed_at_the_safety_check(mail, chores, clock):
    await at_rest(mail)
    await sql(mail, """INSERT INTO mailsvc_jobs (kind, payload) VALUES ('chore', '"quiet"')""")
    await at_rest(mail)
    assert chores.ran == []
    clock.advance(30 * SECOND)
    await eventually(lambda: chores.ran)
