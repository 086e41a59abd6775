"""Digest schedules: their keys, and their closes through clock changes."""

import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from mailsvc.model.clock import MINUTE, to_instant
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.times import parse_instant
from mailsvc.router.digests.schedule import parse_schedule


def cron(text):
    return {"cron": text}


@pytest.mark.parametrize(
    ("value", "start", "closes"),
    [
        ("daily", "03-13T08:59:59.999-05:00", "03-13T09:00-05:00 03-14T09:00-04:00"),
        ("weekly", "01-04T09:00-05:00", "01-11T09:00-05:00 01-18T09:00-05:00"),
        (cron("0 9 * * 7"), "01-04T00:00Z", "01-10T09:00-05:00"),
        ({"every": "10m"}, "01-04T00:00:01Z", "01-04T00:10:01Z"),
        (cron("30 1 * * *"), "11-07T00:00-04:00", "11-07T01:30-04:00 11-08T01:30-05:00"),
        (cron("30 1 * * *"), "11-07T01:10-05:00", "11-08T01:30-05:00"),
        (cron("*/30 1 * * *"), "11-07T01:10-04:00", "11-07T01:30-04:00 11-08T01:00-05:00"),
        (cron("30 2 * * *"), "03-14T00:00-05:00", "03-14T03:00-04:00 03-15T02:30-04:00"),
        (cron("0 * * * *"), "11-07T00:30-04:00", "11-07T01:00-04:00 11-07T01:00-05:00"),
    ],
)
def test_successive_closes_in_new_york(value, start, closes):
    schedule, at = parse_schedule(value, "digest"), parse_instant(f"2027-{start}", "start")
    for close in closes.split():
        at = schedule.next_close(at, ZoneInfo("America/New_York"))
        assert at == parse_instant(f"2027-{close}", "close")


@pytest.mark.parametrize(
    ("key", "spellings"),
    [
        ("cron 0 9 * * *", ["daily", cron("00 9 1-31 * *"), cron("0 9 15 * 0-6")]),
        ("cron 0 9 * * 1", ["weekly", cron("0 9 * jan-dec mon")]),
        ("cron 0,30 * * * 0,6", [cron("*/30 * * * 6-7"), cron("30,0 0-23 * * SUN,SAT")]),
        ("every 1h", [{"every": "60m"}, {"every": "3600s"}]),
    ],
)
def test_equal_schedules_share_a_key_and_keep_their_spelling(key, spellings):
    schedules = [parse_schedule(value, "digest") for value in spellings]
    assert {schedule.key for schedule in schedules} == {key}
    assert [schedule.to_json() for schedule in schedules] == spellings


def test_the_canonical_form_fires_when_the_written_one_does():
    choose = random.Random(1).choice
    fields = [
        ["*", "0", "*/20", "5-7,59"],
        ["*", "9", "*/6", "0-23"],
        ["*", "*/2", "1-31", "13", "L", "LW,1", "*,3"],
        ["*", "2", "*/5"],
        ["*", "*/2", "0-6", "7", "MON-FRI", "5L", "7#2,3"],
    ]
    for _ in range(300):
        text = " ".join(map(choose, fields))
        start = datetime(2027, choose(range(1, 13)), choose(range(1, 29)), 23, 59, tzinfo=UTC)
        close = parse_schedule(cron(text), "d").next_close(to_instant(start), ZoneInfo("UTC"))
        assert close == to_instant(next(CronSim(text, start))), text


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2027-03-27"),
        ("Europe/Berlin", "2027-10-30"),
        ("Australia/Lord_Howe", "2027-04-02"),
        ("Australia/Lord_Howe", "2027-10-01"),
        ("America/Havana", "2027-03-13"),
        ("America/Havana", "2027-11-06"),
    ],
)
def test_any_daily_time_closes_once_a_day_through_a_clock_change(zone, start):
    zone = ZoneInfo(zone)
    midnight = datetime.fromisoformat(start).replace(tzinfo=zone)
    for minutes in range(0, 240, 15):
        schedule = parse_schedule(cron(f"{minutes % 60} {minutes // 60} * * *"), "digest")
        at, days = to_instant(midnight) - MINUTE, []
        for _ in range(4):
            at = schedule.next_close(at, zone)
            days.append((datetime.fromtimestamp(at / 1000, zone).date() - midnight.date()).days)
        assert days == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("hourly", ": 'hourly' is not a schedule"),
        (False, ": False is not a schedule"),
        ({}, ": give either"),
        ({"every": "1h", "cron": "0 9 * * *"}, ": give either"),
        ({"every": "soon"}, r"\.every: 'soon' is not a duration"),
        ({"every": 10}, r"\.every: expected str"),
        (cron("0 0 9 * * 1"), r"\.cron: .* five fields"),
        (cron("61 9 * * *"), r"\.cron: .* bad minute"),
        (cron("0 9 30 2 *"), r"\.cron: .* never fires"),
        (cron("0 9 */30 2 1#5"), r"\.cron: .* never fires"),
        (cron("0 9 * * 5L/2"), r"\.cron: .* not valid"),
        (cron("1," * 200 + "1 * * * *"), r"\.cron: .* over 200"),
    ],
)
def test_a_bad_schedule_names_the_field(value, message):
    with pytest.raises(InvalidRequestError, match=f"^digest{message}"):
        parse_schedule(value, "digest")
