import re
from datetime import timedelta

import pytest

from mailsvc import InvalidRequestError
from mailsvc.router.steps.definition import Step, follow_edit

INBOX = {"channel": "inbox"}
EMAIL = {"channel": "email"}


async def test_a_bad_step_is_refused_by_its_number(mail):
    refusals = [
        ([INBOX, {"channel": "fax"}], "steps[1].channel: unknown channel"),
        ([INBOX, {}], "steps[1].channel: this field is required"),
        ([INBOX, EMAIL, INBOX], "steps[2].channel: only one step"),
        ([EMAIL | {"after": "-5m"}], "steps[0].after: a delay cannot be negative"),
        ([EMAIL | {"after": timedelta(minutes=-5)}], "steps[0].after: "),
        ([EMAIL | {"after": "soon"}], "steps[0].after: "),
        ([EMAIL | {"after": 600}], "steps[0].after: "),
        ([EMAIL | {"unless": "read"}, INBOX], "steps[0].unless: read needs an inbox step before"),
        ([INBOX, EMAIL | {"unless": "paid"}], "steps[1].unless: "),
        ([EMAIL | {"template": "none"}], "steps[0].template: there is no template"),
        ([EMAIL | {"wait": "1h"}], "steps[0].wait: unknown field"),
        ([], "steps: give 1 to 10"),
        ([EMAIL] * 11, "steps: give 1 to 10"),
    ]
    for steps, start in refusals:
        with pytest.raises(InvalidRequestError, match=f"^{re.escape(start)}"):
            await mail.topics.put("news", steps=steps)
    with pytest.raises(InvalidRequestError, match="either steps or channels"):
        await mail.topics.put("news", steps=[EMAIL], channels=["email"])


async def test_a_topic_reads_back_its_steps_or_null(mail, api):
    steps = [INBOX, EMAIL | {"after": "10m", "unless": "read"}, EMAIL | {"after": "3d"}]
    saved = (await api.put("/topics/news", json={"steps": steps, "priority": "bulk"})).json()
    assert saved == (await api.get("/topics/news")).json()
    assert (saved["steps"], saved["channels"]) == (steps, ["inbox", "email"])
    assert (await api.put("/topics/news", json={"channels": ["email"]})).json()["steps"] is None

    written = [EMAIL | {"after": "0s"}, EMAIL | {"after": timedelta(hours=2)}]
    topic = await mail.topics.put("news", steps=written)
    assert topic.steps == (Step("email"), Step("email", "2h"))
    assert await mail.topics.put("news", steps=topic.steps) == topic


def test_steps_are_paired_across_an_edit_by_channel_and_then_by_delay():
    now, day, week = Step("email"), Step("email", "1d"), Step("email", "7d")
    inbox, later = Step("inbox"), Step("email", "6d")
    assert follow_edit((now, day), (inbox, day, week)) == (day, week)
    assert follow_edit((inbox, now, week), (later,)) == (None, None, later)
    assert follow_edit((now, week), (now, day, week)) == (now, week)
