"""A topic's steps, through a running service."""

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE, to_instant
from tests.support.endpoint import Endpoint
from tests.support.mail import count_rows, sql
from tests.support.routing import NIGHT, add, at, move_to, notify, settled, subjects, text_of

pytestmark = pytest.mark.both_databases
INBOX = {"channel": "inbox"}
IF_UNREAD = {"channel": "email", "after": "10m", "unless": "read"}


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


@pytest.fixture
async def mail(start):
    return await start(webhook_allow="127.0.0.1/32")


async def steps_of(mail, id, recipient="ada"):
    return (await mail.notifications.deliveries(id, recipient=recipient)).data


async def statuses(mail, id, recipient="ada"):
    return [step.status for step in await steps_of(mail, id, recipient)]


async def wait(mail, duration):
    await move_to(mail, mail.core.clock.now() + duration)


async def read(mail, id, recipient="ada"):
    await mail.inbox.mark_read(recipient, ids=[id])
    await settled(mail)


async def test_a_step_goes_after_its_delay_only_to_those_who_have_not_read_it(mail, smtp, clock):
    await mail.topics.put("news", steps=[INBOX, IF_UNREAD])
    await add(mail, "ada")
    await add(mail, "bo")
    id = await notify(mail, to=["ada", "bo"])
    _, email = await steps_of(mail, id)
    assert (email.step, email.decision, email.status) == (1, "delay", "waiting")
    assert to_instant(email.deliver_at) == clock.now() + 10 * MINUTE

    await read(mail, id, "bo")
    await wait(mail, 10 * MINUTE - 1)
    assert not smtp.messages
    await wait(mail, 1)
    assert [message.recipients for message in smtp.messages] == [["ada@example.com"]]
    _, email = await steps_of(mail, id, "bo")
    assert (email.status, email.reason) == ("skipped", "it has been read in the inbox")
    assert (await mail.queue.state()).queue.total_pending == 0


async def test_a_step_is_decided_by_how_things_stand_when_it_is_due(mail, smtp):
    await mail.topics.put("news", steps=[INBOX, IF_UNREAD])
    await add(mail, "ada", email=None)
    id = await notify(mail)
    _, email = await steps_of(mail, id)
    assert (email.decision, email.status, email.deliver_at) == ("skip", "waiting", None)
    assert "no email address; this is judged again" in email.reason

    await add(mail, "ada")
    assert (await steps_of(mail, id))[1].decision == "delay"
    await wait(mail, 10 * MINUTE)
    assert await statuses(mail, id) == ["sent", "sent"]


async def test_unless_is_judged_again_before_a_retry_and_after_quiet_hours(mail, smtp, endpoint):
    unread = [{"channel": name, "unless": "read"} for name in ("email", "webhook")]
    await mail.topics.put("news", steps=[INBOX, *unread])
    await add(mail, "ada", webhook_url=endpoint.url)
    await add(mail, "bo", {"quiet_hours": {"start": "08:00", "end": "09:00"}})
    smtp.on("rcpt", "451 later", times=1)
    endpoint.script(503)
    id = await notify(mail, to=["ada", "bo"])
    assert await statuses(mail, id) == ["sent", "queued", "queued"]

    # By SQL, so that nothing is planned again, and only the check before an attempt can stop them.
    await sql(mail, "UPDATE mailsvc_inbox SET archived_at = 1")
    await wait(mail, HOUR)
    assert (len(smtp.messages), len(endpoint.requests)) == (0, 1)
    assert (await mail.notifications.get(id)).counts == {"sent": 2, "skipped": 4}
    [email] = (await mail.emails.list()).data
    assert email.status == "canceled"


async def test_unless_sent_falls_back_only_if_the_earlier_step_failed_or_bounced(
    mail, smtp, endpoint
):
    fallback = {"channel": "webhook", "after": "1h", "unless": "sent"}
    await mail.topics.put("news", steps=[INBOX, {"channel": "email"}, fallback])
    for id in ("ada", "bo"):
        await add(mail, id, webhook_url=endpoint.url)
    await add(mail, "cy", webhook_url=endpoint.url, email=None)
    id = await notify(mail, to=["ada", "bo", "cy"])
    await mail.feedback.record((await steps_of(mail, id, "bo"))[1].email_id, type="bounced")
    await wait(mail, HOUR)
    assert sorted(r.json()["data"]["recipient"]["id"] for r in endpoint.requests) == ["bo", "cy"]
    assert (await steps_of(mail, id))[2].reason == "an earlier step has been sent"


async def test_each_step_has_its_own_template_and_webhook_id(mail, smtp, endpoint):
    await mail.templates.put("short", subject="Re: {{ title }}", text="Hi {{ recipient.id }}")
    again = {"after": "1d", "template": "short"}
    both = [{"channel": "email"}, {"channel": "webhook"}]
    await mail.topics.put("news", steps=[*both, *(step | again for step in both)])
    await add(mail, webhook_url=endpoint.url)
    await notify(mail, body="Long")
    await wait(mail, DAY)
    assert subjects(smtp) == ["Hello", "Re: Hello"]
    posted = [(r.json()["data"]["title"], r.json()["data"]["body"]) for r in endpoint.requests]
    assert posted == [("Hello", "Long"), ("Re: Hello", "Hi ada")]
    assert len({request.headers["webhook-id"] for request in endpoint.requests}) == 2
    assert mail.topics.using_template("short") == ["news"]


async def test_a_read_item_leaves_its_digest_and_an_empty_digest_is_not_sent(mail, smtp):
    await mail.topics.put("news", steps=[INBOX, IF_UNREAD], digest={"every": "1h"})
    await add(mail, "ada")
    await add(mail, "bo")
    ids = [await notify(mail, to=["ada", "bo"], title=f"Item {letter}") for letter in "ABC"]
    await wait(mail, 10 * MINUTE)
    assert [digest.items for digest in (await mail.recipients.digests("ada")).data] == [3]

    await read(mail, ids[0])
    await sql(mail, "UPDATE mailsvc_inbox SET read_at = 1 WHERE recipient_id = 'bo'")
    await wait(mail, HOUR)
    [digest] = smtp.messages
    assert [letter for letter in "ABC" if f"Item {letter}" in text_of(digest)] == ["B", "C"]
    assert await count_rows(mail, "digest_windows") == 0


async def test_a_digest_that_waits_for_a_retry_is_made_again_without_a_read_item(mail, smtp):
    steps = [INBOX, {"channel": "email", "unless": "read"}]
    await mail.topics.put("news", steps=steps, digest={"every": "1h"})
    await add(mail)
    ids = [await notify(mail, title=title) for title in ("Seen", "Unseen")]
    smtp.on("rcpt", "451 later", times=1)
    await wait(mail, HOUR)
    await read(mail, ids[0])
    await wait(mail, MINUTE)
    assert subjects(smtp) == ["Unseen"]
    assert [await statuses(mail, id) for id in ids] == [["sent", "skipped"], ["sent", "sent"]]


async def test_two_steps_in_one_digest_are_listed_once_even_if_one_is_due_as_it_closes(
    mail, smtp, clock
):
    steps = [{"channel": "email"}, {"channel": "email", "after": "1h"}]
    await mail.topics.put("news", steps=steps, digest={"every": "1h"})
    await add(mail)
    id = await notify(mail)
    assert {to_instant(step.deliver_at) for step in await steps_of(mail, id)} == {
        clock.now() + HOUR
    }
    await wait(mail, HOUR)
    assert (subjects(smtp), await statuses(mail, id)) == (["Hello"], ["sent", "sent"])


async def test_a_duplicate_is_judged_once_for_all_steps(mail, smtp):
    await mail.topics.put("news", steps=[{"channel": "email"}, {"channel": "email", "after": "2h"}])
    await add(mail)
    first, second = [await notify(mail, dedup_key="k", dedup_for="1h") for _ in range(2)]
    assert await statuses(mail, second) == ["skipped", "skipped"]
    await wait(mail, 90 * MINUTE)
    await notify(mail, dedup_key="k", channels=["email"])
    await wait(mail, 30 * MINUTE)
    assert (await statuses(mail, first), len(smtp.messages)) == (["sent", "sent"], 3)


async def test_an_edit_moves_and_removes_waiting_steps_and_repeats_none(
    mail, smtp, endpoint, clock
):
    email, hook = {"channel": "email"}, {"channel": "webhook", "after": "3d"}
    await mail.topics.put("news", steps=[email, email | {"after": "3d"}, hook])
    await add(mail, webhook_url=endpoint.url)
    id, began = await notify(mail), clock.now()

    edited = [INBOX, email | {"after": "5m"}, email | {"after": "1d"}]
    await mail.topics.put("news", steps=edited)
    await settled(mail)
    _, reminder, removed = await steps_of(mail, id)
    assert to_instant(reminder.deliver_at) == began + DAY
    assert (removed.status, removed.reason) == ("skipped", "the topic no longer has this step")

    await mail.recipients.set_preferences("ada", [{"quiet_hours": NIGHT | {"end": "09:00"}}])
    assert to_instant((await steps_of(mail, id))[1].deliver_at) == at("2027-01-16T09:00")
    await move_to(mail, began + DAY)
    await move_to(mail, at("2027-01-16T09:00"))
    assert len(smtp.messages) == 2
    await wait(mail, 7 * DAY)
    assert (len(smtp.messages), endpoint.requests, await count_rows(mail, "inbox")) == (2, [], 0)


async def test_deleting_a_topic_does_not_set_its_waiting_steps_off(mail, smtp):
    await mail.topics.put("news", steps=[{"channel": "email", "after": "3d"}])
    await add(mail)
    await notify(mail)
    await mail.topics.delete("news")
    await wait(mail, 3 * DAY - 1)
    assert not smtp.messages
    await wait(mail, 1)
    assert len(smtp.messages) == 1
