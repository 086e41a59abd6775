"""What events say, and that the libraries which read Resend's webhooks accept them."""

import json
import subprocess
import sys
import time
from typing import get_args

import pytest
import standardwebhooks
import svix.webhooks
from resend.webhooks._webhook import WebhookEvent
from sqlalchemy import select

from mailsvc.store.tables.queue import jobs
from tests.support.clock import ManualClock
from tests.support.waiting import at_rest, eventually, reaches

HELLO = {"to": "Ada <ada@example.com>", "subject": "Grüße", "text": "Hello"}
# In a process of its own, since Django can be configured only once.
ANYMAIL = """
import json, sys, django
from django.conf import settings
from django.test import RequestFactory
secret, requests = json.load(sys.stdin)
settings.configure(ANYMAIL={"RESEND_SIGNING_SECRET": secret})
django.setup()
from anymail.exceptions import AnymailWebhookValidationFailure
from anymail.signals import tracking
from anymail.webhooks.resend import ResendTrackingWebhookView
def show(sender, event, **_):
    names = "event_type", "message_id", "recipient", "reject_reason", "tags", "metadata"
    print(json.dumps([getattr(event, name) for name in names]))
tracking.connect(show)
for headers, body in requests:
    request = RequestFactory().post("/", body, "application/json", headers=headers)
    try:
        assert ResendTrackingWebhookView.as_view()(request).status_code == 200
    except AnymailWebhookValidationFailure:
        print('"refused"')
"""


@pytest.fixture
def clock():
    """Readers refuse a timestamp that is far from their own time."""
    return ManualClock(int(time.time()) * 1000)


async def told(mail, endpoint, count):
    """The data of exactly `count` events, by type and first recipient."""
    await endpoint.received(count)
    await at_rest(mail)
    events = [request.json() for request in endpoint.requests]
    assert len(events) == count
    return {(event["type"], event["data"]["to"][0]): event["data"] for event in events}


@pytest.mark.both_databases
async def test_an_event_has_resends_shape_and_both_libraries_verify_it(mail, hook, endpoint, clock):
    sent = await mail.send(**HELLO, headers={"X-Order": "7"}, tags=[{"name": "k", "value": "v"}])
    [request] = await endpoint.received()

    instant = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(clock.now() // 1000))
    assert request.json() == {
        "type": "email.sent",
        "created_at": instant,
        "data": {
            "email_id": sent.id,
            "message_id": f"<{sent.id}@example.com>",
            "created_at": instant,
            "from": "Shop <shop@example.com>",
            "to": ["Ada <ada@example.com>"],
            "subject": "Grüße",
            "headers": [{"name": "X-Order", "value": "7"}],
            "tags": {"k": "v"},
        },
    }
    rotated = await mail.webhooks.rotate_secret(hook.id)
    await mail.send(**HELLO)
    _, later = await endpoint.received(2)
    for library in (standardwebhooks, svix.webhooks):
        library.Webhook(hook.signing_secret).verify(request.body, request.headers)
        library.Webhook(rotated.signing_secret).verify(later.body, later.headers)
        with pytest.raises(library.WebhookVerificationError):
            library.Webhook(hook.signing_secret).verify(later.body, later.headers)


async def test_anymails_view_reads_every_kind_of_event(mail, hook, endpoint, smtp, clock):
    smtp.on("dot", "451 4.3.0 Later", times=1)
    sent = await mail.send(**HELLO, headers={"X-Tags": '["a"]', "X-Metadata": '{"user": 7}'})
    await endpoint.received(1)
    clock.advance(1000)
    await reaches(mail, sent.id, "sent")
    for news in ("delivered", "bounced", "complained"):
        await mail.news.record(sent.id, type=news)
    suppressed = await mail.send(**HELLO)
    smtp.on("dot", "554 5.6.0 No")
    failed = await mail.send(bcc="bo@example.com", text="Hi", sensitive=True)

    requests = [(r.headers, r.body.decode()) for r in await endpoint.received(7)]
    requests.append((requests[0][0], requests[0][1].replace("Ada", "Eve")))
    given = json.dumps([hook.signing_secret, requests])
    read = subprocess.run(
        [sys.executable, "-c", ANYMAIL], input=given.encode(), capture_output=True
    )
    assert read.returncode == 0, read.stderr.decode()
    *events, tampered = map(json.loads, read.stdout.splitlines())
    assert tampered == "refused"
    assert sorted(events) == [
        [type, sent.id, "ada@example.com", reason, ["a"], {"user": 7}]
        for type, reason in [
            ("bounced", "bounced"),
            ("complained", None),
            ("deferred", None),
            ("delivered", None),
            ("sent", None),
        ]
    ] + [
        ["unknown", suppressed.id, "ada@example.com", None, [], {}],
        ["unknown", failed.id, None, None, [], {}],
    ]


@pytest.mark.both_databases
async def test_each_recipient_who_was_missed_gets_an_event(mail, hook, endpoint, smtp):
    replies = {"gone@example.com": "550 5.1.1 No such user", "bo@example.com": "550 5.7.1 Policy"}
    smtp.on("rcpt", replies.get)
    await mail.suppressions.add(email="cy@example.com")
    await mail.send(to=["ada@example.com", *replies], cc="cy@example.com", text="Hi")

    events = await told(mail, endpoint, 5)
    assert set(events) == {
        ("email.sent", "ada@example.com"),
        ("email.failed", "gone@example.com"),
        ("email.bounced", "gone@example.com"),
        ("email.failed", "bo@example.com"),
        ("email.suppressed", "cy@example.com"),
    }
    bounce = events["email.bounced", "gone@example.com"]["bounce"]
    assert bounce["type"] == "Permanent"
    assert bounce["diagnosticCode"] == ["smtp; 550 5.1.1 No such user"]
    assert "5.7.1 Policy" in events["email.failed", "bo@example.com"]["failed"]["reason"]


async def test_mail_to_a_dead_mailbox_both_fails_and_bounces(mail, hook, endpoint, smtp):
    smtp.on("rcpt", "550 5.1.1 No such user")
    await mail.send(to="gone@example.com", text="Hi")

    assert {type for type, _ in await told(mail, endpoint, 2)} == {"email.failed", "email.bounced"}


async def test_a_suppressed_event_has_resends_reason_and_our_origin(start, endpoint):
    mail = await start(allow_recipients="example.com")
    await mail.webhooks.create(endpoint=endpoint.url, events=["email.suppressed"])
    for origin in ("bounce", "complaint", "manual"):
        await mail.suppressions.add(f"{origin}@example.com", "(complaint)", origin=origin)
        await mail.send(to=f"{origin}@example.com", text="Hi")
    await mail.send(to="allow_recipients@example.org", text="Hi")

    for (_, to), data in (await told(mail, endpoint, 4)).items():
        origin, said = to.partition("@")[0], data["suppressed"]
        reason = "previous_complaint" if origin == "complaint" else "previous_bounce"
        assert (said["origin"], said["reason"], said["diagnosticCode"]) == (origin, reason, [])
        assert data["subject"] == ""


async def test_every_event_that_resends_sdk_names_is_taken_and_scheduled_is_sent(mail, endpoint):
    names = get_args(WebhookEvent)
    hook = await mail.webhooks.create(endpoint=endpoint.url, events=names)
    assert set((await mail.webhooks.get(hook.id)).events) == set(names)
    await mail.send(to="later@example.com", text="Hi", scheduled_at="2999-01-01T00:00:00Z")
    await mail.send(to="now@example.com", text="Hi", scheduled_at="2001-01-01T00:00:00Z")

    expected = {("email.scheduled", "later@example.com"), ("email.sent", "now@example.com")}
    assert set(await told(mail, endpoint, 2)) == expected


async def test_sensitive_mail_shows_no_subject_or_headers(mail, hook, endpoint, smtp, clock):
    smtp.on("dot", "451 4.3.0 Later", times=1)
    secret = {"subject": "Code QX-1", "headers": {"X-Code": "QX-1"}, "text": "QX-1"}
    await mail.send(to="ada@example.com", sensitive=True, **secret)
    await endpoint.received(1)
    await eventually(lambda: len(endpoint.requests) == 2, advancing=clock)

    for data in (await told(mail, endpoint, 2)).values():
        assert set(data) <= {"email_id", "message_id", "created_at", "from", "to", "detail"}
    stored = await mail.core.database.read(lambda conn: conn.execute(select(jobs)).all())
    assert "QX-1" not in repr([stored, [request.body for request in endpoint.requests]])


@pytest.mark.both_databases
async def test_a_change_that_is_rolled_back_leaves_no_event(mail, hook, endpoint):
    sent = await mail.send_inline(**HELLO)

    def fail(conn, events):
        if events[0].type == "delivered":
            raise RuntimeError("after the webhooks have heard")

    mail.parts.lifecycle.observers.append(fail)
    with pytest.raises(RuntimeError):
        await mail.news.record(sent.id, type="delivered")
    await mail.news.record(sent.id, type="complained")

    assert {type for type, _ in await told(mail, endpoint, 2)} == {"email.sent", "email.complained"}
