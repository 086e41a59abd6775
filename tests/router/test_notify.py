"""The ways to send a notification from Python agree with each other, and name a bad keyword."""

from datetime import date, timedelta

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import parse
from mailsvc.router.notify import NotificationRequest
from tests.support.mail import count_rows

HELLO = {"topic": "news", "to": ["ada"], "title": "Hello"}


async def test_keywords_and_a_typed_request_are_the_same_request_to_an_idempotency_key(mail):
    first = await mail.notify(
        **HELLO, data={"on": date(2027, 1, 4)}, dedup_for=timedelta(hours=1), idempotency_key="k"
    )
    body = HELLO | {"data": {"on": "2027-01-04"}, "dedup_for": "1h"}
    request = parse(body, NotificationRequest)
    assert await mail.notifications.accept(request, idempotency_key="k") == first
    assert await mail.notifications.notify(body, idempotency_key="k") == first
    assert await count_rows(mail, "notifications") == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"topic": "news", "to": "ada", "titel": "Hello"}, "title: this field is required|titel"),
        ({"to": "ada", "title": "Hello"}, "topic: this field is required"),
        (HELLO | {"colour": "red"}, "colour: unknown field"),
        (HELLO | {"data": {"it": object()}}, "data: it cannot be stored as JSON"),
    ],
)
async def test_a_missing_unknown_or_bad_keyword_is_an_invalid_request(mail, keywords, message):
    for method in (mail.notify, mail.notifications.preview):
        with pytest.raises(InvalidRequestError, match=message):
            await method(**keywords)
