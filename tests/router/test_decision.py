"""The routing decision: cases, then seeded properties over zones, rules and instants."""

import random
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE
from mailsvc.model.times import parse_instant
from mailsvc.router.decision import NotificationFacts, decide
from mailsvc.router.digests.schedule import parse_schedule
from mailsvc.router.recipients.preferences import Unsubscribe, parse_rules
from mailsvc.router.recipients.quiet_hours import DAYS
from mailsvc.router.recipients.recipient import Recipient

NIGHT = {"start": "22:00", "end": "07:00"}
MIDNIGHT = parse_instant("2027-01-05T00:00-05:00", "at")
INFO = NotificationFacts(topic="t")
CRITICAL = NotificationFacts(topic="t", severity="critical")
MANDATORY = NotificationFacts(topic="t", mandatory=True)


def recipient(zone="America/New_York", unsubscribes=(), **rule):
    return Recipient(
        "ada",
        email="ada@example.com",
        timezone=zone,
        rules=parse_rules({"rules": [rule]}, None),
        unsubscribes=[Unsubscribe(*pair) for pair in unsubscribes],
    )


HELD = {"digest": "daily", "quiet_hours": NIGHT}
GONE = [("t", "email")]


@pytest.mark.parametrize(
    ("notification", "who", "channel", "action", "reason"),
    [
        (INFO, recipient(), "email", "send", "no preference"),
        (INFO, recipient(quiet_hours=NIGHT), "email", "defer", "22:00 to 07:00, America/New_York"),
        (INFO, recipient(**HELD), "email", "digest", "digest (daily)"),
        (INFO, recipient(**HELD), "inbox", "send", "inbox"),
        (INFO, recipient(enabled=False), "inbox", "skip", "mute"),
        (INFO, recipient(enabled=True, unsubscribes=GONE), "email", "skip", "unsubscribed"),
        (INFO, recipient(unsubscribes=[("*", "*")]), "email", "skip", "unsubscribed"),
        (INFO, recipient(unsubscribes=[("other", "*"), *GONE]), "inbox", "send", "inbox"),
        (CRITICAL, recipient(**HELD), "email", "send", "critical"),
        (CRITICAL, recipient(enabled=False), "email", "skip", "mute"),
        (CRITICAL, recipient(unsubscribes=GONE), "email", "skip", "unsubscribed"),
        (MANDATORY, recipient(enabled=False, unsubscribes=GONE, **HELD), "email", "send", "mandat"),
        (MANDATORY, recipient(), "chat", "skip", "no chat address"),
        (MANDATORY, None, "inbox", "skip", "deleted"),
    ],
)
def test_each_decision_has_its_reason(notification, who, channel, action, reason):
    decision = decide(notification, who, channel, MIDNIGHT)
    assert decision.action == action
    assert reason in decision.reason
    hours = {"send": 0, "defer": 7, "digest": 9}.get(action)
    assert decision.deliver_at == (None if hours is None else MIDNIGHT + hours * HOUR)


def test_a_channel_that_is_not_set_up_is_skipped_with_the_cause():
    decision = decide(MANDATORY, recipient(), "email", MIDNIGHT, not_set_up="no provider")
    assert decision.action == "skip"
    assert decision.reason == "the email channel is not set up: no provider"


def test_a_repeated_dedup_key_is_skipped_unless_the_severity_has_risen():
    warning = NotificationFacts(topic="t", severity="warning", mandatory=True)
    actions = [
        decide(warning, recipient(), "email", MIDNIGHT, already_notified=heard).action
        for heard in (None, "info", "warning", "critical")
    ]
    assert actions == ["send", "send", "skip", "skip"]


def test_a_digest_that_closes_in_quiet_hours_waits_for_their_end():
    notification = NotificationFacts(topic="t", digest=parse_schedule({"every": "2h"}, "digest"))
    decision = decide(notification, recipient(quiet_hours=NIGHT), "email", MIDNIGHT - 3 * HOUR)
    assert (decision.closes_at, decision.deliver_at) == (MIDNIGHT - HOUR, MIDNIGHT + 7 * HOUR)
    assert "quiet hours" in decision.reason


def test_an_open_window_is_joined_and_an_overdue_one_goes_now():
    def join(key, closes_at):
        who = recipient(digest={"every": "60m"})
        decision = decide(INFO, who, "email", MIDNIGHT, open_windows={key: MIDNIGHT + closes_at})
        return decision.closes_at - MIDNIGHT, decision.deliver_at - MIDNIGHT

    assert join("every 1h", MINUTE) == (MINUTE, MINUTE)
    assert join("every 1h", -MINUTE) == (-MINUTE, 0)
    assert join("every 2h", MINUTE) == (HOUR, HOUR)


def test_work_that_comes_due_obeys_current_preferences_but_is_not_folded_again():
    def gate(who, at):
        return decide(INFO, who, "email", at, due=True, already_notified="info").action

    assert gate(recipient(**HELD), MIDNIGHT - 2 * HOUR - MINUTE) == "send"
    assert gate(recipient(**HELD), MIDNIGHT - 2 * HOUR) == "defer"
    assert gate(recipient(enabled=False), MIDNIGHT) == "skip"
    assert gate(None, MIDNIGHT) == "skip"


# Days on which the clocks change: by an hour, half an hour, two hours, at midnight, a whole day.
CHANGES = {
    "America/New_York": ["2027-03-14", "2027-11-07"],
    "Europe/Berlin": ["2027-03-28", "2027-10-31"],
    "Australia/Lord_Howe": ["2027-04-04", "2027-10-03"],
    "Antarctica/Troll": ["2027-03-28", "2027-10-31"],
    "America/Havana": ["2027-03-14", "2027-11-07"],
    "Pacific/Apia": ["2011-12-30"],
    "Asia/Kathmandu": ["2027-01-01"],
}
TIMES = [f"{hour:02}:{minute}" for hour in (0, 1, 2, 3, 7, 22, 23) for minute in ("00", "30")]
DIGESTS = ["off", "off", "daily", "weekly", {"every": "90m"}, {"cron": "30 1,2 * * *"}]


def is_quiet(written, zone, instant):
    """An oracle that only reads the wall clock."""
    local = datetime.fromtimestamp(instant // 1000, ZoneInfo(zone))
    time, start, end = f"{local:%H:%M}", written["start"], written["end"]
    today, yesterday = (DAYS[(local - timedelta(n)).weekday()] in written["days"] for n in (0, 1))
    if start < end:
        return today and start <= time < end
    return (today and time >= start) or (yesterday and time < end)


def test_nothing_goes_in_quiet_hours_or_waits_longer_than_it_must():
    rng, seen = random.Random(5), Counter()
    for _ in range(2000):
        zone = rng.choice(list(CHANGES))
        now = parse_instant(rng.choice(CHANGES[zone]) + "T00:00Z", "at") + rng.randint(-DAY, DAY)
        start, end = rng.sample(TIMES, 2)
        quiet = {"start": start, "end": end, "days": rng.sample(DAYS, rng.randint(3, 7))}
        who = recipient(zone, quiet_hours=quiet, digest=rng.choice(DIGESTS))
        case = (zone, now, who.rules)

        decision = decide(INFO, who, "email", now)

        seen[decision.action] += 1
        ready, goes = decision.closes_at or now, decision.deliver_at
        assert now <= ready <= goes, case
        assert (decision.action == "send") == (goes == now), case
        assert not is_quiet(quiet, zone, goes), case
        assert all(is_quiet(quiet, zone, at) for at in range(ready, goes, 15 * MINUTE)), case
        assert goes == ready or is_quiet(quiet, zone, goes - 1), case
        # What was foretold is what happens when the work comes due.
        assert decide(INFO, who, "email", ready, due=True).deliver_at == goes, case
        assert decide(INFO, who, "email", goes, due=True).action == "send", case
        assert decide(CRITICAL, who, "email", now).deliver_at == now, case
    assert min(seen[action] for action in ("send", "defer", "digest")) > 100
