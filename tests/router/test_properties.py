"""Seeded random zones, rules and instants, through a running service."""

import random
from collections import Counter
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from mailsvc.model.clock import HOUR, MINUTE, to_datetime, to_instant
from tests.support.mail import sql
from tests.support.routing import add, at, move_to, notify, text_of

ZONES = ["UTC", "America/New_York", "Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe"]
#: The evenings before the clocks change in New York, Berlin and Lord Howe.
EVENINGS = {"sqlite": ["2027-03-13", "2027-10-30"], "postgresql": ["2027-11-06", "2027-04-03"]}
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DIGESTS = ["off", "daily", {"every": "90m"}, {"cron": "30 1,2,14 * * *"}]
TOPICS = ["a", "b", "legal"]


def random_rules(rng):
    start, end = (f"{minute // 60:02}:{minute % 60:02}" for minute in rng.sample(range(1440), 2))
    quiet = {"start": start, "end": end, "days": rng.sample(DAYS, rng.randint(4, 7))}
    return [
        {"quiet_hours": quiet, "digest": rng.choice(DIGESTS)},
        {"topic": "b", "digest": rng.choice(DIGESTS), "enabled": rng.random() > 0.2},
    ]


def is_quiet(quiet, zone, instant):
    """By the wall clock alone, with none of the router's code."""
    local = to_datetime(instant).astimezone(ZoneInfo(zone))
    time, start, end = local.strftime("%H:%M"), quiet["start"], quiet["end"]
    today, yesterday = (DAYS[(local - timedelta(d)).weekday()] in quiet["days"] for d in (0, 1))
    if start < end:
        return today and start <= time < end
    return (today and time >= start) or (yesterday and time < end)


@pytest.mark.parametrize("number", range(2))
async def test_what_is_previewed_happens_once_and_never_in_quiet_hours(
    mail, smtp, clock, dialect, number
):
    evening = EVENINGS[dialect][number]
    rng = random.Random(evening)
    clock.set(at(f"{evening}T12:00"))
    await mail.templates.put("notification", subject="x", text="{{ title }}")
    await mail.templates.put("digest", subject="x", text="{{ items | join(' ', 'title') }}")
    await mail.topics.put("legal", mandatory=True)
    recipients = {f"r{n}": (rng.choice(ZONES), random_rules(rng)) for n in range(8)}
    for id, (zone, rules) in recipients.items():
        await add(mail, id, *rules, timezone=zone)
    arrived, promised, urgent = Counter(), Counter(), set()

    async def run_until(end):
        """Stops at every instant at which a job is due, and notes what arrives."""
        while True:
            while smtp.messages:
                message = smtp.messages.pop()
                to = message.recipients[0].partition("@")[0]
                arrived.update((to, title, clock.now()) for title in text_of(message).split())
            if clock.now() == end:
                return
            [(due,)] = await sql(
                mail, "SELECT min(due_at) FROM mailsvc_jobs WHERE status = 'pending'"
            )
            await move_to(mail, min(due or end, end))

    for title in map(str, range(14)):
        await run_until(clock.now() + rng.randint(1, 200 * MINUTE))
        fields = {
            "topic": rng.choices(TOPICS, [4, 4, 1])[0],
            "to": rng.sample([*recipients], 5),
            "title": title,
            "severity": rng.choices(["info", "warning", "critical"], [4, 3, 1])[0],
            "dedup_key": rng.choice([None, None, "k"]),
            "channels": ["email"],
        }
        planned = (await mail.notifications.preview(**fields)).deliveries
        routed = (await mail.notifications.get(await notify(mail, **fields))).deliveries
        for plan, real in zip(planned, routed, strict=True):
            assert all(getattr(real, f) == getattr(plan, f) for f in plan.__struct_fields__)
            if plan.deliver_at:
                promised[plan.recipient, title, to_instant(plan.deliver_at)] += 1
        if fields["severity"] == "critical" or fields["topic"] == "legal":
            urgent.add(title)
    await run_until(clock.now() + 72 * HOUR)

    assert arrived == promised and len(arrived) > 30
    for to, title, instant in arrived:
        zone, rules = recipients[to]
        assert title in urgent or not is_quiet(rules[0]["quiet_hours"], zone, instant)
    decisions = {name for (name,) in await sql(mail, "SELECT decision FROM mailsvc_deliveries")}
    assert decisions == {"send", "digest", "defer", "skip"}
