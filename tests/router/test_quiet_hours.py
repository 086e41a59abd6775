"""Quiet hours, judged by the recipient's wall clock."""

from zoneinfo import ZoneInfo

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.times import parse_instant
from mailsvc.router.recipients.quiet_hours import parse_quiet_hours


@pytest.mark.parametrize(
    ("start", "end", "days", "now", "free"),
    [
        ("22:00", "07:00", None, "2027-03-13T05:00Z", "2027-03-13T12:00Z"),
        ("22:00", "07:00", None, "2027-03-14T05:00Z", "2027-03-14T11:00Z"),
        ("22:00", "07:00", None, "2027-11-07T04:00Z", "2027-11-07T12:00Z"),
        # The start is inside, and the end is not.
        ("22:00", "07:00", None, "2027-01-04T21:59:59.999-05:00", None),
        ("22:00", "07:00", None, "2027-01-04T22:00-05:00", "2027-01-05T07:00-05:00"),
        ("22:00", "07:00", None, "2027-01-05T07:00-05:00", None),
        # Days are those on which a period starts; the 8th is a Friday.
        ("22:00", "07:00", ["fri"], "2027-01-08T03:00-05:00", None),
        ("22:00", "07:00", ["fri"], "2027-01-09T03:00-05:00", "2027-01-09T07:00-05:00"),
        # An end that the clocks skip.
        ("22:00", "02:30", None, "2027-03-14T01:00-05:00", "2027-03-14T03:00-04:00"),
        # An end that they repeat.
        ("22:00", "01:30", None, "2027-11-07T01:10-04:00", "2027-11-07T01:30-04:00"),
        ("22:00", "01:30", None, "2027-11-07T01:10-05:00", "2027-11-07T01:30-05:00"),
        # Back to back: whole days, and a free hour that the clocks skip.
        ("00:00", "24:00", ["sat", "sun"], "2027-01-09T10:00-05:00", "2027-01-11T00:00-05:00"),
        ("03:00", "02:00", None, "2027-03-13T12:00-05:00", "2027-03-15T02:00-04:00"),
    ],
)
def test_the_next_free_instant_in_new_york(start, end, days, now, free):
    quiet = parse_quiet_hours({"start": start, "end": end, "days": days}, "quiet_hours")
    found = quiet.next_free(parse_instant(now, "now"), ZoneInfo("America/New_York"))
    assert found == parse_instant(free or now, "free")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"start": "07:00", "end": "7:00"}, r"q\.end: must differ"),
        ({"start": "24:00", "end": "07:00"}, r"q\.start: '24:00' is not a time"),
        ({"start": "22:00", "end": "7am"}, r"q\.end: '7am'"),
        ({"start": "22:00"}, r"q\.end: this field is required"),
        ({"start": "22:00", "end": "07:00", "days": []}, r"q\.days: name at least one"),
        ({"start": "22:00", "end": "07:00", "days": ["fry"]}, r"q\.days: 'fry'"),
        ({"start": "22:00", "end": "07:00", "zone": "UTC"}, r"q\.zone: unknown field"),
        ({"start": "00:00", "end": "24:00"}, "q: these quiet hours never end"),
        (True, 'q: must be "off" or'),
    ],
)
def test_bad_quiet_hours_name_the_field(value, message):
    with pytest.raises(InvalidRequestError, match=f"^{message}"):
        parse_quiet_hours(value, "q")
