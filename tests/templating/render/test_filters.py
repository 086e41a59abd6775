"""Dates, numbers and money by locale and time zone."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from mailsvc.model.errors import InvalidRequestError

pytestmark = pytest.mark.asyncio(loop_scope="module")

LATE = "2027-01-04T23:30:00Z"


@pytest.mark.parametrize(
    ("use", "value", "locale", "expected"),
    [
        ("date", LATE, "en", "Jan 5, 2027"),
        ("date('long')", LATE, "de", "5. Januar 2027"),
        ("date(timezone='America/Lima')", LATE, "en", "Jan 4, 2027"),
        ("date", "2027-01-04", "ja", "2027/01/04"),
        ("date", date(2027, 1, 4), "xx", "Jan 4, 2027"),
        ("time", LATE, "de-ZZ", "00:30"),
        ("time", "2027-07-04T23:30:00Z", "de", "01:30"),
        ("time", "2027-01-04T23:30", "de", "23:30"),
        ("time", "09:05", "de", "09:05"),
        ("time", 0, "de", "01:00"),
        ("datetime", datetime(2027, 1, 4, 23, 30, 9, tzinfo=UTC), "de", "05.01.2027, 00:30"),
        ("datetime", "2027-01-04", "de", "04.01.2027"),
        (
            "datetime('y-MM-dd HH:mm zzzz')",
            LATE,
            "en",
            "2027-01-05 00:30 Central European Standard Time",
        ),
        ("date('long')", "1799020800", "en", "January 4, 2027"),
        ("date('long')", Decimal("1799020800.5"), "en", "January 4, 2027"),
        ("date('long')", 20270104, "en", "January 4, 2027"),
        ("date('long')", "20270104", "en", "January 4, 2027"),
        ("date", "20270104T233000Z", "en", "Jan 5, 2027"),
        ("date", 31536000, "en", "Jan 1, 1971"),
        ("date", -315619200, "en", "Jan 1, 1960"),
        ("date('YYYY-MM-DD')", "2027-12-31", "en", "2027-12-31"),
        ("date('YYYY-MM-dd')", "2027-01-01", "de", "2027-01-01"),
        ("date(\"Y-'W'ww\")", "2024-12-30", "de", "2025-W01"),
        ("date(\"'Day' D\")", "2027-02-01", "en", "Day 32"),
        ("date('d MMM y HH:mm')", LATE, "en", "5 Jan 2027 00:30"),
        ("datetime('DD.MM.YYYY HH:mm')", "2027-03-01T09:00", "de", "01.03.2027 09:00"),
        ("time", "09:05+01:00", "de", "09:05"),
        ("currency('BTC')", 0.004, "en", "BTC0.004"),
        ("currency('BTC')", 1.005, "en", "BTC1.005"),
        ("currency('PTS')", 10 / 3, "en", "PTS3.33"),
        ("currency('NIS')", 19.9 * 1.17, "en", "NIS23.28"),
        ("date", "18991231", "en", "Dec 31, 1899"),
        ("date", "99991231", "en", "Dec 31, 9999"),
        ("datetime", "2027-01-04-09:05:00", "de", "04.01.2027, 09:05"),
        ("datetime", "2027-01-04\xa009:05", "de", "04.01.2027, 09:05"),
        ("time('HH:mm z')", "09:05Z", "en", "09:05 UTC"),
        ("time('mm:ss', timezone='UTC')", 754, "en", "12:34"),
        ("int", [], "en", "0"),
        ("int", "12.7", "en", "12"),
        ("int", None, "en", "0"),
        ("float", " ", "en", "0.0"),
        ("int(-1)", "n/a", "en", "-1"),
        ("int(base=16)", "ff", "en", "255"),
        ("number", 1234567.5, "de", "1.234.567,5"),
        ("number(2)", "1234567", "en-IN", "12,34,567.00"),
        ("number(0)", 2.5, None, "3"),
        ("percent(1)", 0.256, "en", "25.6%"),
        ("currency('eur')", Decimal("1234.5"), "de", "1.234,50\xa0€"),
        ("currency('USD')", 2.665, "en", "$2.67"),
        ("currency('JPY', locale='ja')", 1234, "en", "￥1,234"),
        ("duration", 5400, "es", "90 minutos"),
        ("duration", timedelta(days=1), "en", "1 day"),
    ],
)
async def test_a_value_is_written_for_the_reader(bench, use, value, locale, expected):
    source = "{{ v | " + use + " }}"
    assert (
        await bench.text(source, {"v": value}, locale=locale, timezone="Europe/Berlin") == expected
    )


async def test_a_constant_is_formatted_anew_for_each_locale(bench):
    texts = [await bench.text("{{ 1.5 | number }}", locale=locale) for locale in ("en", "de")]
    assert texts == ["1.5", "1,5"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ 0 | date('%Y') }}", "not % codes"),
        ("{{ '01/02/2027' | date }}", "needs a value like 2027-01-04"),
        ("{{ '1,5' | number }}", "needs a number"),
        ("{{ 1 | currency }}", "three-letter code"),
        ("{{ 0 | time(timezone='Mars') }}", "unknown time zone"),
    ],
)
async def test_an_unclear_value_is_refused_rather_than_guessed(bench, source, message):
    with pytest.raises(InvalidRequestError, match=message):
        await bench.text(source)


@pytest.mark.parametrize(
    ("use", "value", "message"),
    [
        ("date", 1799020800000, "for milliseconds"),
        ("datetime", "1799020800000", "for milliseconds"),
        ("date", 202701040900, "too large"),
        ("date", 2027, "too small"),
        ("date", "46391", "too small"),
        ("date", 4012027, "too small"),
        ("date", "04012027", "needs a value like"),
        ("date", "12011201", "needs a value like"),
        ("date", 20270231, "needs a value like"),
        ("date", True, "needs a value like"),
        ("date", None, "needs a value like"),
        ("date", float("nan"), "needs a value like"),
        ("time", "2027-01-04-05:00", "needs a value like"),
        ("time", 20270104, "a date with no time"),
        ("time", "15:30-05:00", "needs the date too"),
        ("currency('EUR')", "1.234,50", "needs a number"),
        ("float | currency('EUR')", "1,234.50", "the float filter needs a number"),
        ("int", "15 minutes", "the int filter needs a number"),
        ("duration", "PT1H", "needs a number"),
        ("percent", "25%", "needs a number"),
    ],
)
async def test_a_refusal_names_the_variable_and_not_its_value(bench, use, value, message):
    source = "{{ fine | date }} {{ order.lines[0]['due'] | " + use + " }}"
    with pytest.raises(InvalidRequestError) as caught:
        await bench.text(source, {"fine": LATE, "order": {"lines": [{"due": value}]}})
    assert "line 1: variable 'order.lines[0].due': " in str(caught.value)
    assert message in str(caught.value)
    assert value == 2027 or str(value) not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ days | map('date') | join }}", "variable 'days': the date filter"),
        ("{{ (price or count) | date }}", "variables 'price', 'count': the date filter"),
        ("{{ (price * count) | currency('EUR') }}", "as text .* uses 'price', 'count'$"),
        ("{{ price | round(precision=2) }}", "this line uses 'price'$"),
        ("{% if price > count %}{% endif %}", "this line uses 'price', 'count'$"),
    ],
)
async def test_an_error_in_an_expression_names_its_variables(bench, source, message):
    with pytest.raises(InvalidRequestError, match=message):
        await bench.text(source, {"days": ["soon"], "price": "5", "count": 3})


async def test_the_advice_in_a_refusal_works(bench):
    source = "{{ (at | int / 1000) | date }}, {{ (price | float) * 3 }}"
    assert await bench.text(source, {"at": "1799020800000", "price": "5"}) == "Jan 4, 2027, 15.0"


async def test_asking_for_a_number_and_padding_work_as_in_jinja(bench):
    source = "{% if a | int %}yes{% else %}no{% endif %} {{ 1 if a | float > 0 }}{{ '0' * 3 }}"
    assert await bench.text(source, {"a": "n/a"}) == "no 000"
    source = "{{ a | int or 5 }} {{ a | float | default(6, true) }}"
    assert await bench.text(source, {"a": "n/a"}) == "5 6"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{% set n = a | int %}{% if n > 0 %}{{ n }}{% elif not n %}none{% endif %}", "none"),
        ("{% for x in [a, '2'] if x | float >= 1 %}{{ x }}{% endfor %}", "2"),
        ("{{ [a | int, 1] | max }} {{ a | int == 0 }} {{ a | int != a | float }}", "1 True False"),
        ("{{ [a, '2'] | map('int') | select | list }}", "[2]"),
        ("{{ '9' * 4 }} {{ 2 * '1' + '<' }} {{ '-' * 3 }}", "9999 11< ---"),
    ],
)
async def test_what_shows_no_wrong_number_renders_as_in_jinja(bench, source, expected):
    assert await bench.text(source, {"a": "n/a"}) == expected


@pytest.mark.parametrize(
    "use",
    ["n", "n + 1", "2 * n", "[n]", "[n] | sum", "'%d' % n", "n ~ ''", "n | tojson", "n | int"],
)
async def test_an_unread_number_is_refused_wherever_it_would_show(bench, use):
    with pytest.raises(InvalidRequestError, match="variable 'a': the float filter needs a number"):
        await bench.text("{% set n = a | float %}{{ " + use + " }}", {"a": "1,234.50"})


async def test_line_breaks_are_kept_and_the_rest_escaped(bench):
    assert await bench.html("{{ a | nl2br }}", {"a": "<a>\r\nb"}) == "&lt;a&gt;<br>\nb"
    assert await bench.text("{{ a | nl2br }}", {"a": "<a>\nb"}) == "<a>\nb"
