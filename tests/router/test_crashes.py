"""Real workers, killed with SIGKILL during a fan-out, a digest's close, replanning and steps."""

import os
import signal

import pytest

from mailsvc.model.clock import DAY, Clock
from mailsvc.router.replanning import PAGE_DELIVERIES, Replanner
from mailsvc.router.steps import job as steps
from tests.support.mail import count_rows, drained, sql
from tests.support.routing import add_group, settled
from tests.support.waiting import eventually

AUDIENCE = 120
#: Stalls on the last member of each group, so that a kill comes before the work is finished.
STALLING = """
{% if recipient.id in ("all-00119", "few-00029") %}
{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}
{% endif %}
"""
#: Run as the worker starts. It dies with the second page written but not yet committed.
DYING = """
import itertools, os, signal
from {paged.__module__} import {paged.__name__} as Paged

commit, pages = Paged._commit, itertools.count(1)

def commit_or_die(*arguments):
    outcome = commit(*arguments)
    if next(pages) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return outcome

Paged._commit = commit_or_die
"""


@pytest.fixture
def doomed_worker(launch, tmp_path, monkeypatch):
    async def launch_dying_in(paged, **settings):
        (tmp_path / "sitecustomize.py").write_text(DYING.format(paged=paged))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        return await launch("worker", lease_seconds=1, **settings)

    return launch_dying_in


async def test_sigkill_during_a_fan_out_and_a_close_loses_and_repeats_nothing(start, launch):
    # The `log` provider sends nothing, which leaves out the repeats that SMTP itself may cause.
    mail = await start(worker=False, clock=Clock(), smtp_url=None)
    await mail.providers.put("nowhere", {"kind": "log"})
    await mail.topics.put("folded", digest={"every": "1ms"}, channels=["email"])
    await add_group(mail, "all", AUDIENCE)
    await add_group(mail, "few", AUDIENCE // 4)
    for name in ("notification", "digest"):
        await mail.templates.put(name, subject="Hello", text=STALLING)
    await mail.queue.pause("bulk")
    direct = await mail.notify(topic="news", to={"group": "all"}, title="Hello")
    for title in "AB":
        await mail.notify(topic="folded", to={"group": "few"}, title=title)

    async def kill_at(condition):
        await eventually(condition)
        worker.kill()

    worker = await launch("worker", smtp_url=None, lease_seconds=1)
    await kill_at(lambda: count_rows(mail, "inbox"))
    assert await count_rows(mail, "inbox") == await count_rows(mail, "emails") < AUDIENCE

    async def is_routed():
        return not (await mail.notifications.list(status="routing")).data

    async def is_closing():
        return await count_rows(mail, "digest_windows") < AUDIENCE // 4

    await mail.templates.delete("notification")
    await worker.start()
    await eventually(is_routed)
    await mail.queue.resume()
    await kill_at(is_closing)
    still_open = await count_rows(mail, "digest_windows")
    assert still_open > 0
    assert await count_rows(mail, "emails") == AUDIENCE + AUDIENCE // 4 - still_open

    await mail.templates.delete("digest")
    await start(clock=Clock(), smtp_url=None)
    assert (await drained(mail)).total_failed == 0
    assert (await mail.notifications.get(direct.id)).counts == {"sent": 2 * AUDIENCE}
    assert await count_rows(mail, "emails") == AUDIENCE + AUDIENCE // 4
    digests = await sql(
        mail,
        "SELECT count(*) FROM mailsvc_deliveries WHERE topic = 'folded' AND status = 'sent' "
        "GROUP BY email_id",
    )
    assert digests == [(2,)] * (AUDIENCE // 4)


async def test_replanning_resumes_after_sigkill_in_the_middle_of_a_page(start, doomed_worker):
    size = 2 * PAGE_DELIVERIES + 5
    first = await start(clock=Clock())
    await first.topics.put("news", digest={"every": "7d"}, channels=["email"])
    await add_group(first, "all", size)
    await first.notify(topic="news", to={"group": "all"}, title="Hello")
    await settled(first)
    await first.stop()

    mail = await start(worker=False, clock=Clock())

    async def due_within_two_days():
        """How many deliveries, windows and jobs have the new schedule's time."""
        times = (
            "SELECT deliver_at FROM mailsvc_deliveries WHERE status = 'waiting'",
            "SELECT closes_at FROM mailsvc_digest_windows",
            "SELECT due_at FROM mailsvc_jobs WHERE kind = 'notification.email' "
            "AND status = 'pending'",
        )
        found = [await sql(mail, query) for query in times]
        assert [len(rows) for rows in found] == [size] * 3
        return [sum(at < Clock().now() + 2 * DAY for (at,) in rows) for rows in found]

    worker = await doomed_worker(Replanner)
    await mail.topics.put("news", digest={"every": "1d"}, channels=["email"])
    assert await worker.exit_status() == -signal.SIGKILL
    assert await due_within_two_days() == [PAGE_DELIVERIES] * 3

    await settled(await start(clock=Clock()))
    assert await due_within_two_days() == [size] * 3


async def test_sigkill_between_steps_sends_each_step_once(start, doomed_worker):
    size = 2 * steps.PAGE_DELIVERIES + 5
    mail = await start(worker=False, clock=Clock(), smtp_url=None)
    await mail.providers.put("nowhere", {"kind": "log"})
    reminder = {"channel": "email", "after": "1s", "unless": "read"}
    await mail.topics.put("news", steps=[{"channel": "inbox"}, reminder])
    ids = await add_group(mail, "all", size)
    worker = await doomed_worker(steps.StepsHandler, smtp_url=None)
    id = (await mail.notify(topic="news", to={"group": "all"}, title="Hello")).id
    assert await worker.exit_status() == -signal.SIGKILL

    waiting = (await mail.notifications.deliveries(id, decision="delay")).data
    assert len(waiting) >= size - steps.PAGE_DELIVERIES
    reader = waiting[-1].recipient
    assert (await mail.inbox.mark_read(reader, all=True)).marked == 1

    await start(clock=Clock(), smtp_url=None)
    assert (await drained(mail)).total_failed == 0
    assert (await mail.notifications.get(id)).counts == {"sent": 2 * size - 1, "skipped": 1}
    mailed = await sql(mail, "SELECT address_key FROM mailsvc_email_recipients ORDER BY 1")
    assert mailed == [(f"{each}@example.com",) for each in ids if each != reader]
