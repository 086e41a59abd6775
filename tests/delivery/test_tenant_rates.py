"""A tenant's rate: what is over it waits, and delays nobody else."""

import pytest

from mailsvc.queue.queries.lane_heads import read_lane_heads
from tests.support.mail import drained, hello
from tests.support.routing import move_to, settled, subjects
from tests.support.waiting import eventually, reaches


@pytest.fixture
async def mail(start):
    mail = await start()
    await mail.tenants.put("acme", rate="5/m")
    return mail


async def burst(mail, count, **fields):
    messages = [hello(subject=f"acme {n}", tenant="acme", **fields) for n in range(count)]
    ids = [each.id for each in (await mail.send_batch(messages)).data]
    await settled(mail)
    return ids


async def test_a_burst_goes_at_its_rate_in_order_and_other_mail_passes_it(mail, smtp, clock):
    ids = await burst(mail, 12)
    await reaches(mail, (await mail.send(**hello())).id, "sent")

    assert len(smtp.messages) == 6
    last = await mail.emails.get(ids[-1])
    assert (last.attempt_count, last.waiting_reason) == (0, "the tenant acme is at its rate of 5/m")
    assert await mail.queue.stranded() == []
    for wait, total in ((59_000, 6), (1000, 11), (60_000, 13)):
        await move_to(mail, clock.now() + wait)
        assert len(smtp.messages) == total
    assert {*subjects(smtp)[6:11]} == {f"acme {n}" for n in range(5, 10)}
    await drained(mail)


async def test_urgent_mail_goes_first_and_bulk_mail_leaves_room_for_it(mail, smtp, clock):
    await burst(mail, 12, priority="bulk")
    assert len(smtp.messages) == 4

    first, second = await burst(mail, 2, priority="high")
    assert [(await mail.emails.get(id)).status for id in (first, second)] == ["sent", "queued"]
    await move_to(mail, clock.now() + 60_000)

    assert (await mail.emails.get(second)).status == "sent"
    assert len(smtp.messages) == 9


async def test_waiting_mail_follows_a_new_rate_and_can_be_canceled(mail, smtp):
    ids = await burst(mail, 12)
    await mail.emails.cancel(ids[5])

    await mail.tenants.put("acme", rate="8/m")
    await settled(mail)
    assert len(smtp.messages) == 8
    await mail.tenants.put("acme")
    await drained(mail)

    assert len(smtp.messages) == 11


async def test_the_rate_holds_for_two_processes_and_after_a_pause(mail, start, smtp, clock):
    other = await start()
    await mail.queue.pause()
    await eventually(lambda: other.settings.paused)
    await mail.send_batch([hello(tenant="acme")] * 30)
    clock.advance(600_000)

    await mail.queue.resume()
    for service in (mail, other):
        await settled(service)

    assert len(smtp.messages) == 5


async def test_parked_mail_survives_a_restart_and_still_expires(mail, start, smtp, clock):
    await burst(mail, 6)
    [short] = await burst(mail, 1, expires_in="30s")
    await mail.stop()

    again = await start()
    await move_to(again, clock.now() + 31_000)
    assert (await reaches(again, short, "failed")).error == "expired"
    await move_to(again, clock.now() + 30_000)

    assert len(smtp.messages) == 6


async def test_an_inline_send_over_the_rate_is_answered_queued(mail):
    sent = [await mail.send_inline(**hello(tenant="acme")) for _ in range(6)]

    assert [each.status for each in sent] == ["sent"] * 5 + ["queued"]


async def test_a_claim_does_not_look_at_parked_lanes(mail):
    for id in ("b", "c", "d"):
        await mail.tenants.put(id, rate="1/h")
        await mail.send_batch([hello(tenant=id)] * 3)
    await settled(mail)

    found = await mail.core.database.read(read_lane_heads, mail.runner.kinds)

    assert [head.kind for head in found.heads] == ["tenant.release"]
