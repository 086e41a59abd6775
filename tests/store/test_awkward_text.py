"""PostgreSQL refuses NUL, large index entries and large numbers, all of which SQLite takes.

So each is put in every field in turn, and must be stored or refused, never be an internal error.
"""

import random
from urllib.parse import quote

import pytest

from tests.support.mail import hello
from tests.support.routing import settled
from tests.support.samples import relay

pytestmark = pytest.mark.only_on("postgresql")


def noise(first, length):
    """Random, or PostgreSQL would compress it until it fits."""
    return "".join(map(chr, random.Random(length).choices(range(first, first + 26), k=length)))


WIDE = "".join(map(chr, random.Random(0).sample(range(0x20000, 0x2A000), 900)))
TEXTS = ["a\0b", WIDE[:256], WIDE, noise(ord("a"), 4000)]
NUMBERS = [2**31, 2**63]
EMAIL = hello(
    tags=[{"name": "kind", "value": "receipt"}],
    headers={"Message-ID": "<1@example.com>"},
    session_id="import",
    providers=["smtp"],
)
RULE = {"topic": "news", "channel": "email", "digest": {"cron": "0 9 * * *"}}
NOTIFICATION = {
    "topic": "news",
    "to": ["ada", {"group": "staff"}, {"id": "bo", "name": "Bo"}],
    "title": "Hi",
    "body": "Hi",
    "url": "https://example.com/",
    "data": {"a": "b"},
    "dedup_key": "once",
    "channels": ["inbox", "email"],
    "session_id": "import",
}
TEMPLATED = {"to": "ada@example.com", "template": {"id": "hi", "locale": "en"}}
PERSON = {"email": "ada@example.com", "name": "Ada", "locale": "en", "groups": ["staff"]}
#: In a path, `ID` stands for an email's id.
REQUESTS = [
    ("PUT", "/templates/hi", {"subject": "Hi", "text": "Hi", "locale": "en"}),
    ("POST", "/emails", EMAIL),
    ("POST", "/emails", TEMPLATED),
    ("POST", "/emails/ID/events", {"type": "bounced", "permanent": True, "detail": "Gone"}),
    ("POST", "/suppressions", {"email": "never@example.com", "reason": "Asked"}),
    ("PUT", "/recipients/ada", PERSON),
    ("PUT", "/recipients/ada/preferences", {"rules": [RULE]}),
    ("POST", "/recipients/ada/inbox/read", {"ids": ["1"]}),
    ("PUT", "/topics/news", {"title": "News", "template": "hi", "channels": ["inbox"]}),
    ("POST", "/notifications", NOTIFICATION),
    ("POST", "/api-keys", {"name": "shop"}),
    ("PATCH", "/settings", {"brand_name": "Shop"}),
    ("POST", "/queue/cancel", {"session_id": "other"}),
    ("POST", "/queue/failed/replay", {"ids": [1, "1"]}),
    ("POST", "/queue/failed/purge", {"q": "a"}),
    ("POST", "/erasures", {"recipient_id": "cy"}),
]
NAMED = ["emails", "suppressions", "recipients", "topics", "templates", "notifications"]
NAMED += ["api-keys", "webhooks", "providers"]
FILTERS = {
    "/emails": ["q", "to", "tag", "session_id", "provider", "after", "before"],
    "/notifications": ["q", "topic", "recipient", "session_id", "after"],
    "/recipients": ["q", "group", "after"],
    "/suppressions": ["q", "after"],
    "/queue/failed": ["q", "after"],
    "/audit": ["after"],
    "/recipients/ada/inbox": ["after"],
}


def variants(value):
    """`value` with each of its strings and numbers replaced in turn."""
    if isinstance(value, dict):
        return [value | {key: new} for key, old in value.items() for new in variants(old)]
    if isinstance(value, list):
        return [
            [*value[:place], new, *value[place + 1 :]]
            for place, old in enumerate(value)
            for new in variants(old)
        ]
    if isinstance(value, str):
        _, at, after = value.partition("@")
        return [text + at + after for text in TEXTS]
    return NUMBERS if type(value) is int else []


async def test_no_text_in_a_request_is_an_internal_error(mail, api):
    id = (await mail.send_inline(**hello())).id
    requests = []
    for method, path, body in REQUESTS:
        path = path.replace("ID", id)
        assert (reply := await api.request(method, path, json=body)).is_success, reply.text
        requests += [(method, path, one) for one in variants(body)]
    for text in (quote(str(one)) for one in (*TEXTS, *NUMBERS)):
        requests += [(m, f"/{kind}/{text}", None) for kind in NAMED for m in ("GET", "DELETE")]
        requests += [("PUT", f"/{kind}/{text}", {}) for kind in ("recipients", "topics")]
        requests += [("GET", f"{p}?{name}={text}", None) for p in FILTERS for name in FILTERS[p]]

    failed = []
    for method, path, body in requests:
        reply = await api.request(method, path, json=body)
        if reply.status_code >= 500:
            failed.append(ascii((method, path[:60], body))[:300])
    assert failed == []
    await settled(mail)
    assert [letter.error for letter in (await mail.queue.failed()).data] == []


async def test_a_nul_in_a_servers_reply_is_recorded(mail, smtp):
    smtp.on("rcpt", b"550 5.1.1 No\0body")
    sent = await mail.send(**hello())
    await settled(mail)
    assert "5.1.1 No" in (await mail.emails.get(sent.id)).error


async def test_no_text_in_a_relayed_message_is_an_internal_error(start):
    mail = await start(smtp_listen="127.0.0.1:0", worker=False)
    for text in TEXTS:
        names = ("From", "To", "Cc", "Reply-To", "Subject", "Message-ID")
        header = "".join(f"{name}: {text} <{text}@{text}>\r\n" for name in names)
        header += f"X-Mailsvc-Session-Id: {text[:256]}\r\n"
        await mail.emails.get(await relay(mail, f"{header}\r\nHi\r\n".encode()))


async def test_no_text_in_a_bounce_or_an_idempotency_key_is_an_internal_error(mail):
    sent = await mail.send_inline(**hello(), idempotency_key=WIDE[:256])
    for text in TEXTS:
        bounce = (
            "Content-Type: multipart/report; report-type=delivery-status; boundary=b\r\n\r\n"
            "--b\r\nContent-Type: message/delivery-status\r\n\r\nReporting-MTA: dns; a\r\n\r\n"
            "Final-Recipient: rfc822; ada@example.com\r\nAction: failed\r\nStatus: 5.1.1\r\n"
            f"Diagnostic-Code: smtp; 550 5.1.1 {text}\r\n\r\n"
            f"Final-Recipient: rfc822; {text}@example.com\r\n"
            "Action: failed\r\nStatus: 5.1.1\r\n\r\n"
            f"--b\r\nContent-Type: message/rfc822\r\n\r\nMessage-ID: <{sent.id}@example.com>\r\n"
            "\r\n--b--\r\n"
        )
        await mail.news.read_bounce(bounce.encode())
    assert (await mail.emails.get(sent.id)).last_event == "bounced"
