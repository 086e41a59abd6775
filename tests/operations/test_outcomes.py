"""`GET /stats`: it agrees with the lists, and outlives them."""

import random
from contextlib import suppress

import pytest

from mailsvc.model.clock import DAY, HOUR, to_datetime
from mailsvc.model.errors import MailError
from mailsvc.operations.stats.admin import StatsRow
from mailsvc.operations.stats.outcomes import COUNTS
from tests.support.mail import count_rows, hello
from tests.support.routing import add, notify, settled
from tests.support.waiting import reaches

pytestmark = pytest.mark.both_databases


async def figures(mail, **asked):
    return {
        row.key: [getattr(row, n) for n in COUNTS] for row in (await mail.stats.get(**asked)).data
    }


async def from_the_list(mail, by, **asked):
    found = {}
    for email in (await mail.emails.list(limit=100, **asked)).data:
        key = {
            "hour": email.created_at.strftime("%Y-%m-%dT%H:00:00Z"),
            "day": email.created_at.strftime("%Y-%m-%d"),
            "template": email.template and email.template["id"],
            "topic": next((tag.value for tag in email.tags), None),
            "provider": email.provider,
            "tenant": email.tenant,
        }[by]
        has = [
            True,
            *(email.status == n for n in COUNTS[1:4]),
            *(email.last_event == n for n in COUNTS[4:]),
        ]
        found[key] = [sum(pair) for pair in zip(found.get(key, [0] * 7), has, strict=True)]
    return found


async def test_the_figures_agree_with_the_list_whatever_happens(mail, smtp, clock):
    chance, began = random.Random(16), clock.now()
    await mail.tenants.put("acme")
    await add(mail)
    await mail.suppressions.add("gone@example.com")
    ids = []
    for step in range(45):
        smtp.reset()
        if chance.random() < 0.25:
            smtp.on("rcpt", "550 5.7.1 no")
        tenant, id = chance.choice(["acme", None]), chance.choice(ids or [None])
        with suppress(MailError):
            match chance.randrange(7) if id else 0:
                case 0 | 1:
                    to = chance.choice(["gone", f"a{step}", f"b{step}"]) + "@example.com"
                    ids.append((await mail.send(**hello(to=to, tenant=tenant))).id)
                case 2:
                    await notify(mail, topic=chance.choice("ab"), tenant=tenant)
                case 3:
                    await mail.queue.replay(all=True)
                case 4:
                    await mail.feedback.record(id, type=chance.choice(COUNTS[4:]))
                case 5:
                    later = await mail.send(**hello(scheduled_at="2030-01-01T00:00:00Z"))
                    await mail.emails.cancel(later.id)
                case _:
                    await mail.retention.run()
        await settled(mail)
        await mail.stop()
        clock.advance(chance.choice([0, 2 * HOUR, 5 * HOUR]))
        await mail.start()

    window = {"since": to_datetime(began + 3 * HOUR), "until": to_datetime(began + 70 * HOUR - 1)}
    for _ in ("recent and rolled up", "all rolled up"):
        for by in ("hour", "day", "template", "topic", "provider", "tenant"):
            for asked in ({}, {"tenant": "acme"}, window):
                assert await figures(mail, by=by, **asked) == await from_the_list(mail, by, **asked)
        await mail.retention.run()
    assert await count_rows(mail, "recent_outcomes") == 0
    assert all(map(sum, zip(*(await figures(mail)).values(), strict=True)))


async def test_a_replayed_email_counts_once_as_it_ended_here_and_on_the_overview(mail, smtp):
    smtp.on("rcpt", "550 5.7.1 no", times=1)
    id = (await mail.send(**hello())).id
    await reaches(mail, id, "failed")
    assert await figures(mail, by="provider") == {"smtp": [1, 0, 1, 0, 0, 0, 0]}

    await mail.emails.retry(id)
    await reaches(mail, id, "sent")

    assert await figures(mail, by="provider") == {"smtp": [1, 1, 0, 0, 0, 0, 0]}
    overview = await mail.metrics.overview()
    assert (overview.sent, overview.failed) == (1, 0)


async def test_the_figures_outlive_retention_and_a_bound_key_gets_only_its_own(
    start, clock, client_for
):
    mail = await start()
    await mail.tenants.put("acme")
    for tenant in ("acme", None):
        await mail.send_inline(**hello(tenant=tenant))
    await mail.stop()
    clock.advance(500 * DAY)
    await mail.start()

    await mail.retention.run()

    assert await count_rows(mail, "emails") == 0
    assert await figures(mail, since="2027-01-15T08:00:00Z") == {
        "2027-01-15": [2, 2, 0, 0, 0, 0, 0]
    }
    assert await figures(mail, by="hour") == {}
    acme = client_for(mail, (await mail.keys.create(name="a", tenant="acme")).token)
    zeros = dict.fromkeys(COUNTS, 0)
    expected = {"data": [{"key": "acme", **zeros, "accepted": 1, "sent": 1}]}
    assert (await acme.get("/stats?by=tenant")).json() == expected


@pytest.mark.parametrize(
    ("counts", "warnings"),
    [
        ({"sent": 1000, "bounced": 39, "complained": 0}, (False, False)),
        ({"sent": 1000, "bounced": 40, "complained": 1}, (True, True)),
        ({"sent": 10_000, "bounced": 0, "complained": 7}, (False, False)),
        ({"sent": 3, "bounced": 1, "complained": 1}, (False, False)),
    ],
)
def test_a_warning_comes_near_the_limits_and_not_for_a_handful(counts, warnings):
    row = StatsRow(None, **counts)

    assert (row.has_many_bounces, row.has_many_complaints) == warnings
