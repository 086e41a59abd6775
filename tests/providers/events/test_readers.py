"""What each vendor's request must prove, and what its events mean."""

import copy
import json
import random

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from mailsvc import InvalidRequestError
from mailsvc.delivery.feedback.events import report_of
from mailsvc.model.clock import DAY, HOUR, MINUTE
from mailsvc.providers.contract import EventRequest, SignatureError
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.spec import parse_spec
from tests.support import vendor_events
from tests.support.clock import START
from tests.support.vendor_events import ADA, SETTINGS, SNS, Fetcher, payload, sign, sns

TYPES = ("delivered", "delayed", "bounced", "complained")
SIGNING = ("ses", "mailgun", "sendgrid", "resend")


async def read(vendor, post, fetch=None, cache=None, **settings):
    request = EventRequest(
        headers={name.lower(): value for name, value in post.headers.items()},
        body=post.body,
        settings=SETTINGS[vendor] | settings,
        now=START,
        fetch=fetch or Fetcher(),
        cache={} if cache is None else cache,
    )
    return await find_kind(vendor).events.read(request)


async def reports(vendor, event):
    posted = await read(vendor, sign(vendor, event))
    return [report_of(vendor, each) for each in posted.events] if posted else []


def changed(event, changes):
    """`changes` are by dotted path."""
    event = copy.deepcopy(event)
    for path, value in changes.items():
        *parents, last = path.split(".")
        place = event
        for parent in parents:
            place = place[int(parent) if parent.isdigit() else parent]
        place[last] = value
    return event


@pytest.mark.parametrize("vendor", SETTINGS)
async def test_each_type_of_event_is_read_with_its_recipient_and_ids(vendor):
    for type in TYPES:
        event = payload(vendor, type, "Ada <ada@bücher.example>", ours="AB-1", theirs="theirs")
        [report] = await reports(vendor, event)
        [finding] = report.findings
        assert (finding.type, finding.address) == (type, "ada@xn--bcher-kva.example")
        assert (finding.permanent, finding.dead_mailbox) == (type == "bounced",) * 2
        assert (report.email_id, report.provider_message_id) == ("ab-1", "theirs")


@pytest.mark.parametrize("vendor", SETTINGS)
async def test_a_vendors_verdict_stands_unless_the_servers_words_contradict_it(vendor):
    for words, dead in {
        "": True,
        "550 Requested action aborted": True,
        "550 5.0.0 User unknown": True,
        "550 5.7.1 Message refused": False,
        "550 5.1.1 Your IP address is blocked": False,
        "552 Mailbox full": False,
        "550 5.1.1 Sender address rejected": False,
    }.items():
        [report] = await reports(vendor, payload(vendor, "bounced", words=words))
        assert report.findings[0].dead_mailbox == dead, words


DEAD, PERMANENT, SOFT = ("bounced", True, True), ("bounced", True, False), ("bounced", False, False)
MEANINGS = [
    ("ses", "bounced", {"eventType": None, "notificationType": "Bounce"}, DEAD),
    ("ses", "bounced", {"bounce.bounceType": "Transient"}, SOFT),
    ("ses", "bounced", {"bounce.bounceSubType": "OnAccountSuppressionList"}, PERMANENT),
    ("ses", "bounced", {"bounce.bouncedRecipients.0.status": "5.2.2"}, PERMANENT),
    ("ses", "bounced", {"eventType": "Reject", "reject": {"reason": "Bad content"}}, PERMANENT),
    ("ses", "complained", {"complaint.complaintFeedbackType": "not-spam"}, None),
    ("ses", "complained", {"complaint.complaintSubType": "OnAccountSuppressionList"}, PERMANENT),
    ("ses", "delivered", {"eventType": "Open"}, None),
    ("mailgun", "bounced", {"delivery-status": None}, DEAD),
    ("mailgun", "bounced", {"reason": "generic"}, DEAD),
    ("mailgun", "bounced", {"reason": "generic", "delivery-status.message": "No"}, PERMANENT),
    ("mailgun", "bounced", {"delivery-status": {"code": 452, "message": "No"}}, PERMANENT),
    ("mailgun", "bounced", {"reason": "suppress-bounce"}, PERMANENT),
    ("mailgun", "bounced", {"reason": "old"}, SOFT),
    ("mailgun", "delivered", {"event": "rejected", "recipient": None}, PERMANENT),
    ("mailgun", "delivered", {"event": "opened"}, None),
    ("postmark", "bounced", {"Type": "SoftBounce"}, SOFT),
    ("postmark", "bounced", {"Type": "Blocked"}, PERMANENT),
    ("postmark", "bounced", {"Type": "SMTPApiError"}, PERMANENT),
    ("postmark", "bounced", {"Type": "AutoResponder"}, None),
    ("postmark", "bounced", {"RecordType": "SubscriptionChange"}, None),
    ("sendgrid", "bounced", {"type": "blocked"}, PERMANENT),
    ("sendgrid", "bounced", {"type": "blocked", "status": "4.0.0"}, SOFT),
    ("sendgrid", "bounced", {"bounce_classification": "Reputation"}, PERMANENT),
    ("sendgrid", "bounced", {"event": "dropped", "reason": "Bounced Address"}, PERMANENT),
    ("sendgrid", "delivered", {"event": "processed"}, None),
    ("resend", "bounced", {"data.bounce.diagnosticCode": "550 No such user"}, DEAD),
    ("resend", "bounced", {"data.bounce.type": "Transient"}, SOFT),
    ("resend", "bounced", {"data.bounce.subType": "Suppressed"}, PERMANENT),
    ("resend", "delivered", {"type": "email.failed"}, PERMANENT),
    ("resend", "delivered", {"type": "contact.created"}, None),
]


async def test_only_a_fresh_verdict_on_the_mailbox_counts_as_dead():
    for vendor, type, changes, expected in MEANINGS:
        found = await reports(vendor, changed(payload(vendor, type), changes))
        meanings = [(f.type, f.permanent, f.dead_mailbox) for r in found for f in r.findings]
        assert meanings == ([expected] if expected else []), (vendor, changes)


async def test_a_resend_event_to_several_names_only_whom_the_server_named():
    for words, address in (("550 No such user", None), ("550 <Bo@example.com> unknown", "bo")):
        event = payload("resend", "bounced", words=words)
        [report] = await reports("resend", changed(event, {"data.to": [ADA, "bo@example.com"]}))
        assert report.findings[0].address == (address and "bo@example.com")


@pytest.mark.parametrize("vendor", SETTINGS)
async def test_no_value_of_any_field_breaks_a_reader(vendor):
    odd = [None, 7, 1.5, True, "", "\0\r\n", "x" * 5000, [], [None], [[]], {}, {"a": {}}]
    chance = random.Random(vendor)

    def spoil(value):
        if chance.random() < 0.15:
            return chance.choice(odd)
        if isinstance(value, dict):
            return {name: spoil(member) for name, member in value.items()}
        return [*map(spoil, value)] if isinstance(value, list) else value

    events = [payload(vendor, t, ours="a", theirs="b", header="<c@d>") for t in TYPES] * 15
    found = [report for event in events for report in await reports(vendor, spoil(event))]
    assert found
    for report in found:
        stored = repr(report)
        assert "\\x00" not in stored and len(stored) < 4000


@pytest.mark.parametrize("vendor", SIGNING)
async def test_a_request_that_is_forged_or_unsigned_is_refused(vendor):
    event = payload(vendor, "bounced")
    good = sign(vendor, event)
    signed_part = b'"token": "' if vendor == "mailgun" else b"ada"
    for post in (
        good._replace(body=good.body.replace(signed_part, signed_part + b"x")),
        vendor_events.Post(json.dumps({"event-data": event, **event}).encode(), {}),
        good._replace(body=b"<html>\xff"),
        good._replace(body=b"[" * 100_000),
        vendor_events.Post(b"{}", dict.fromkeys(good.headers, "é")),
    ):
        with pytest.raises(SignatureError):
            await read(vendor, post)


async def test_a_signature_by_another_key_is_refused():
    other = {
        "mailgun": {"webhook_signing_key": "another"},
        "sendgrid": {
            "webhook_public_key": vendor_events.public_key(ec.derive_private_key(5, ec.SECP256R1()))
        },
        "resend": {"webhook_secret": "whsec_YW5vdGhlcg=="},
    }
    for vendor, settings in other.items():
        with pytest.raises(SignatureError, match=next(iter(settings))):
            await read(vendor, sign(vendor, payload(vendor, "bounced")), **settings)


@pytest.mark.parametrize(
    ("vendor", "good", "stale"),
    [("mailgun", 9 * HOUR, DAY + MINUTE), ("resend", MINUTE, 6 * MINUTE)],
)
async def test_an_old_signature_is_refused(vendor, good, stale):
    event = payload(vendor, "delivered")
    assert (await read(vendor, sign(vendor, event, START - good))).events
    with pytest.raises(SignatureError, match="time"):
        await read(vendor, sign(vendor, event, START - stale))


async def test_resend_may_sign_with_several_secrets():
    post = sign("resend", payload("resend", "delivered"))
    post.headers["svix-signature"] = f"v1,b2xk {post.headers['svix-signature']}"
    assert (await read("resend", post)).events


async def test_without_a_signing_key_only_ses_refuses_events():
    for vendor in SIGNING:
        unset = dict.fromkeys(find_kind(vendor).events.warnings)
        post = sign(vendor, payload(vendor, "delivered"))._replace(headers={})
        if vendor == "ses":
            with pytest.raises(SignatureError, match="no topic_arn"):
                await read(vendor, post, **unset)
        else:
            assert (await read(vendor, post, **unset)).events


async def test_sns_signs_in_two_versions_and_its_certificate_is_fetched_once():
    fetch, cache, event = Fetcher(), {}, payload("ses", "delivered")
    for post in (sns(event), sns(event, "2", Subject="Événement"), sns(event, Subject=None)):
        assert (await read("ses", post, fetch, cache)).events
    assert fetch.urls == [vendor_events.CERTIFICATE_URL]


async def test_nothing_is_fetched_for_another_topic_or_from_another_host():
    fetch = Fetcher()
    for changes in (
        {"TopicArn": vendor_events.TOPIC.replace("123", "999")},
        {"SigningCertURL": "https://sns.us-east-1.amazonaws.com/a.pem"},
        {"SigningCertURL": "http://sns.eu-west-1.amazonaws.com/a.pem"},
        {"SigningCertURL": f"{SNS}.example.com/a.pem"},
        {"SigningCertURL": f"{SNS}@example.com/a.pem"},
        {"SigningCertURL": f"{SNS}/?Action=GetTopicAttributes&a=.pem"},
        {"version": "3"},
    ):
        with pytest.raises(SignatureError):
            await read("ses", sns(payload("ses", "bounced"), **changes), fetch)
    assert fetch.urls == []


async def test_a_subscription_is_confirmed_only_at_the_sns_host():
    fetch, url = Fetcher(), f"{SNS}/?Action=ConfirmSubscription&Token=abc"
    asking = {"Type": "SubscriptionConfirmation", "Token": "abc"}
    with pytest.raises(SignatureError, match="SubscribeURL"):
        await read("ses", sns("Visit it", SubscribeURL="https://example.com/", **asking), fetch)
    leaving = sns("Bye", SubscribeURL=url, **asking | {"Type": "UnsubscribeConfirmation"})
    assert await read("ses", leaving, fetch) is None
    assert await read("ses", sns("Successfully validated SNS topic."), fetch) is None
    assert set(fetch.urls) == {vendor_events.CERTIFICATE_URL}
    assert await read("ses", sns("Visit it", SubscribeURL=url, **asking), fetch) is None
    assert fetch.urls[-1] == url


@pytest.mark.parametrize(
    ("vendor", "name", "value"),
    [
        ("ses", "topic_arn", "mail-events"),
        ("ses", "topic_arn", vendor_events.TOPIC.replace("eu-west-1", "us-east-1")),
        ("ses", "configuration_set", "a\r\nBcc: eve@example.com"),
        ("mailgun", "webhook_signing_key", "two words"),
        ("sendgrid", "webhook_public_key", "SG.an-api-key"),
        ("resend", "webhook_secret", "re_an_api_key"),
    ],
)
def test_a_wrong_event_setting_is_refused_by_name(vendor, name, value):
    fields = {"kind": vendor, "username": "u", "password": "p", **SETTINGS[vendor]}
    assert parse_spec("a", fields)
    with pytest.raises(InvalidRequestError, match=f"^{name}: ") as raised:
        parse_spec("a", fields | {name: value})
    assert name == "topic_arn" or value not in raised.value.message
