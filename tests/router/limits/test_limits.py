"""Limits in a running service."""

import asyncio

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE, to_instant
from mailsvc.model.errors import InvalidRequestError
from mailsvc.router.retention import prune
from tests.support.endpoint import Endpoint
from tests.support.mail import count_rows
from tests.support.routing import NIGHT, add, at, delivery, move_to, notify, settled, subjects
from tests.support.waiting import eventually

NOON = at("2027-01-15T12:00")
MORNING = at("2027-01-16T07:00")
TWO = {"limit": "2/h"}


@pytest.fixture(autouse=True)
def _noon(clock):
    clock.set(NOON)


async def send_each(mail, titles, **fields):
    """Notifies once for each title, and checks that the preview has said what was then decided."""
    ids = []
    for title in titles:
        asked = {"topic": "news", "to": ["ada"], "title": title, **fields}
        shown = (await mail.notifications.preview(**asked)).deliveries
        ids.append(await notify(mail, **asked))
        stored = (await mail.notifications.deliveries(ids[-1])).data
        plans = [
            {(d.channel, d.step, d.decision, d.reason, d.deliver_at) for d in each}
            for each in (shown, stored)
        ]
        assert plans[0] == plans[1]
    return ids


async def times(mail, ids):
    return [to_instant((await delivery(mail, id)).deliver_at) for id in ids]


async def test_what_is_over_goes_as_one_digest_that_does_not_count(mail, smtp):
    await add(mail, "ada", TWO)
    await send_each(mail, "A")
    await move_to(mail, NOON + 40 * MINUTE)
    ids = await send_each(mail, "BCD")
    assert "over the limit of 2/h" in (await delivery(mail, ids[1])).reason
    assert await times(mail, ids[1:]) == [NOON + HOUR] * 2
    [waiting] = (await mail.recipients.digests("ada")).data
    assert (waiting.items, waiting.over_limit) == (2, True)
    assert (await mail.inbox.list("ada")).unread == 4

    await move_to(mail, NOON + HOUR)
    await move_to(mail, NOON + 70 * MINUTE)
    ids = await send_each(mail, "EFG")
    assert subjects(smtp) == ["A", "B", "2 new notifications", "E", "F"]
    assert await times(mail, ids[2:]) == [NOON + 130 * MINUTE]


async def test_critical_and_mandatory_pass_and_use_up_nothing(mail, smtp):
    await add(mail, "ada", {"limit": "1/h"})
    await mail.topics.put("billing", mandatory=True)
    for title in "12":
        await send_each(mail, [f"C{title}"], severity="critical")
        await send_each(mail, [f"M{title}"], topic="billing")
        await send_each(mail, title)
    assert subjects(smtp) == ["C1", "M1", "1", "C2", "M2"]


async def test_a_topics_default_is_for_each_recipient_and_gives_way_to_a_rule(mail, smtp):
    assert (await mail.topics.put("news", limit="1 / h")).limit == "1/h"
    await add(mail, "ada")
    await add(mail, "bo")
    await add(mail, "cy", {"limit": "off"})
    await send_each(mail, "AB", to=["ada", "bo", "cy"])
    await send_each(mail, "C", topic="other")
    assert sorted(subjects(smtp)) == [*"AAABC"]


@pytest.mark.both_databases
async def test_what_quiet_hours_release_is_limited_at_the_time_that_was_shown(mail, smtp):
    await add(mail, "ada", {**TWO, "quiet_hours": NIGHT})
    await move_to(mail, at("2027-01-15T21:30"))
    evening = await send_each(mail, "abcd")
    await move_to(mail, at("2027-01-15T23:00"))
    night = await send_each(mail, "ABCDE")
    planned = [MORNING] * 4 + [MORNING + HOUR] * 3
    assert await times(mail, evening[2:] + night) == planned
    await mail.recipients.update("ada", timezone="Europe/London")
    assert await times(mail, evening[2:] + night) == planned

    await move_to(mail, MORNING)
    assert sorted(subjects(smtp)[2:]) == ["2 new notifications", "A", "B"]
    await move_to(mail, MORNING + HOUR)
    assert subjects(smtp)[5:] == ["3 new notifications"]


async def test_an_email_that_quiet_hours_catch_is_counted_when_it_goes(mail, smtp):
    await add(mail, "ada", {"limit": "1/h", "quiet_hours": NIGHT})
    await move_to(mail, at("2027-01-15T21:59"))
    await mail.templates.put("slow", text="{{ title }}", priority="bulk")
    await mail.topics.put("offers", template="slow")
    await mail.queue.pause(priority="bulk")
    await mail.notify(topic="offers", to="ada", title="A")
    await eventually(lambda: count_rows(mail, "emails"))
    mail.core.clock.set(at("2027-01-15T23:30"))
    await mail.queue.resume()
    await settled(mail)
    await send_each(mail, "B")
    await move_to(mail, MORNING)
    assert subjects(smtp) == ["A"]
    await move_to(mail, MORNING + HOUR)
    assert subjects(smtp) == ["A", "B"]


@pytest.mark.both_databases
async def test_steps_are_limited_when_due_and_one_that_was_read_takes_no_place(mail, smtp):
    steps = [{"channel": "inbox"}, {"channel": "email", "after": "10m", "unless": "read"}]
    await mail.topics.put("news", steps=steps, limit="1/h")
    await add(mail)
    ids = []
    for minute, title in enumerate("ABCD"):
        await move_to(mail, NOON + minute * MINUTE)
        ids += await send_each(mail, title)
    assert await times(mail, ids) == [NOON + 10 * MINUTE] + [NOON + 70 * MINUTE] * 3
    await mail.inbox.mark_read("ada", ids=ids[:1])
    for minute in (10, 11, 12, 13):
        await move_to(mail, NOON + minute * MINUTE)
    await mail.inbox.mark_read("ada", ids=ids[2:3])
    await move_to(mail, NOON + 70 * MINUTE)
    assert subjects(smtp) == ["B"]
    await move_to(mail, NOON + 71 * MINUTE)
    assert subjects(smtp) == ["B", "D"]


async def test_a_waiting_step_shows_a_later_time_once_others_use_up_the_limit(mail):
    await mail.topics.put("later", steps=[{"channel": "email", "after": "30m"}])
    await add(mail, "ada", {"limit": "1/h"})
    ids = await send_each(mail, "A", topic="later")
    assert await times(mail, ids) == [NOON + 30 * MINUTE]
    await send_each(mail, "B")
    assert await times(mail, ids) == [NOON + HOUR]


@pytest.mark.parametrize("how", ["canceled", "read"])
async def test_a_waiting_step_shows_an_earlier_time_once_one_ahead_of_it_will_not_go(mail, how):
    steps = [{"channel": "inbox"}, {"channel": "email", "after": "30m", "unless": "read"}]
    await mail.topics.put("news", steps=steps, limit="1/h")
    await add(mail)
    first, second = await send_each(mail, "AB")
    assert await times(mail, [second]) == [NOON + 90 * MINUTE]
    if how == "read":
        await mail.inbox.mark_read("ada", ids=[first])
    else:
        await mail.notifications.cancel(first)
    await settled(mail)
    assert await times(mail, [second]) == [NOON + 30 * MINUTE]


async def test_an_ordinary_digest_counts_as_one_message(mail, smtp):
    await add(mail, "ada", {"limit": "1/h", "digest": {"every": "10m"}})
    for round, titles in enumerate(("AB", "CD", "E"), 1):
        ids = await send_each(mail, titles)
        assert await times(mail, ids[:1]) == [NOON + (10 if round == 1 else 70) * MINUTE]
        await move_to(mail, NOON + round * 10 * MINUTE)
    await move_to(mail, NOON + 70 * MINUTE)
    assert subjects(smtp) == ["2 new notifications", "3 new notifications"]


@pytest.mark.parametrize(
    ("limit", "at_once", "goes_at"),
    [("off", 1, NOON), ("3/h", 1, NOON), ("1/h", 0, NOON + HOUR), ("2/d", 0, NOON + DAY)],
)
async def test_changing_a_limit_plans_what_is_over_it_again(mail, smtp, limit, at_once, goes_at):
    await mail.topics.put("news", **TWO)
    await add(mail)
    ids = await send_each(mail, "ABCD")
    await mail.topics.put("news", limit=limit)
    await settled(mail)
    assert (len(smtp.messages), await times(mail, ids[2:])) == (2 + at_once, [goes_at] * 2)
    [next] = await send_each(mail, "E")
    assert (await delivery(mail, next)).decision == ("send" if limit == "off" else "digest")


async def test_a_new_limit_folds_what_was_deferred(mail):
    await add(mail, "ada", {"quiet_hours": NIGHT})
    await move_to(mail, at("2027-01-15T23:00"))
    ids = await send_each(mail, "ABCD")
    await mail.recipients.set_preferences("ada", [{**TWO, "quiet_hours": NIGHT}])
    assert await times(mail, ids) == [MORNING] * 2 + [MORNING + HOUR] * 2


@pytest.mark.both_databases
async def test_two_services_share_each_channels_count_and_a_retry_is_not_counted(start, smtp):
    nodes = [await start(webhook_allow="127.0.0.1/32") for _ in range(2)]
    with Endpoint() as endpoint:
        endpoint.script(503)
        await add(nodes[0], "ada", {"limit": "3/h"}, webhook_url=endpoint.url)
        asked = {"topic": "news", "to": "ada", "channels": ["email", "webhook"]}
        await asyncio.gather(*(nodes[n % 2].notify(title=str(n), **asked) for n in range(16)))
        for instant in (NOON, NOON + MINUTE):
            for node in nodes:
                await move_to(node, instant)
        assert (len(smtp.messages), len(endpoint.requests)) == (3, 4)
        await move_to(nodes[0], NOON + HOUR)
        await settled(nodes[1])
        assert subjects(smtp)[3:] == ["13 new notifications"]
        assert [request.json()["data"]["total"] for request in endpoint.requests[4:]] == [13]


@pytest.mark.both_databases
async def test_counts_go_with_their_recipient_and_when_their_period_ends(mail, clock):
    for id in ("ada", "bo"):
        await add(mail, id, TWO)
    await notify(mail, to=["ada", "bo"])
    await mail.erasures.erase(recipient_id="bo")
    for instant, left in ((NOON + MINUTE, 1), (NOON + HOUR, 0)):
        clock.set(instant)
        await mail.core.database.write(prune, 0, 100)
        assert await count_rows(mail, "limit_periods") == left


async def test_a_bad_limit_is_named(mail):
    await add(mail)
    for bad in ("0/h", "-1/h", "5", "5/week", "", 5):
        with pytest.raises(InvalidRequestError, match=r"^limit: "):
            await mail.topics.put("news", limit=bad)
        with pytest.raises(InvalidRequestError, match=r"^rules\[0\].limit: .* is not a limit"):
            await mail.recipients.set_preferences("ada", [{"limit": bad}])
