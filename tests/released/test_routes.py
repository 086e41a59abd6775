"""The released HTTP routes, seen only from outside: real requests, and their recorded replies."""

import json
import re
from html.parser import HTMLParser

import pytest

from tests.support.endpoint import Endpoint
from tests.support.mail import HELLO, drained
from tests.support.processes import ADMIN_KEY
from tests.support.released import Pins, recorded
from tests.support.waiting import eventually, reaches

PUBLIC_URL = "https://mail.example.com"
LATER = "2027-02-01T09:00:00Z"
NO_ID = "00000000-0000-7000-8000-000000000000"
FILES = [
    {"filename": "März 1.txt", "content": "aGk=", "content_type": "text/plain"},
    {"filename": "logo.png", "content": [137, 80], "content_id": "logo"},
    {"filename": False, "content": "data:image/gif;base64,R0lG", "inline_content_id": "dot"},
]
NOTICE = {"topic": "news", "to": "ada", "title": "Hi"}
BOUNCE = (
    "From: MAILER-DAEMON@mx.example\r\nSubject: Delivery report\r\n"
    'Content-Type: multipart/report; report-type=delivery-status; boundary="b"\r\n\r\n'
    "--b\r\nContent-Type: message/delivery-status\r\n\r\nReporting-MTA: dns; mx.example\r\n\r\n"
    "Final-Recipient: rfc822; ada@example.com\r\nAction: failed\r\nStatus: 5.1.1\r\n\r\n"
    "--b\r\nContent-Type: text/rfc822-headers\r\n\r\nMessage-ID: {}\r\n\r\n--b--\r\n"
)
HEADERS = (
    "retry-after www-authenticate content-disposition x-content-type-options location "
    "referrer-policy cache-control x-robots-tag"
)

PAGING = "limit after before"
EMAIL_FILTERS = "status to tag session_id provider since until q"
DELIVERY_FILTERS = f"recipient channel decision status {PAGING}"
NOTICE_FIELDS = "body url data severity dedup_key dedup_for channels session_id"
RECIPIENT_FIELDS = "email name locale timezone groups webhook_url apprise_urls addresses"
PROVIDER_FIELDS = (
    "kind port tls username password timeout ca_file ehlo pipelining connections rate order "
    "from_domains enabled"
)
#: Each route that takes JSON: the least that it needs, and its other fields.
BODIES = {
    "POST /emails": (
        HELLO,
        "from cc bcc reply_to html headers attachments tags scheduled_at template priority "
        "expires_in sensitive session_id providers",
    ),
    "PATCH /emails/{email}": ({"scheduled_at": LATER}, ""),
    "POST /emails/{sent}/events": ({"type": "delivered"}, "address permanent detail"),
    "POST /mail/test": ({"to": "ada@example.com"}, "from provider overrides"),
    "PUT /templates/plain": (
        {"subject": "Hi", "text": "Hi"},
        "html locale required inline_css sensitive priority expires_in",
    ),
    "POST /templates/hello/render": ({}, "variables locale timezone"),
    "POST /suppressions": ({"email": "eve@example.com"}, "reason"),
    "POST /suppressions/batch/add": ({"emails": ["eve@example.com"]}, ""),
    "POST /suppressions/batch/remove": ({"emails": ["eve@example.com"]}, "ids"),
    "POST /notifications": (NOTICE, NOTICE_FIELDS),
    "POST /notifications/preview": (NOTICE, f"{NOTICE_FIELDS} at"),
    "PUT /topics/other": ({}, "title channels template from reply_to providers mandatory digest"),
    "PUT /recipients/bo": ({}, RECIPIENT_FIELDS),
    "PATCH /recipients/bo": ({}, RECIPIENT_FIELDS),
    "PUT /recipients/ada/preferences": ({"rules": []}, ""),
    "POST /recipients/ada/inbox/read": ({"all": True}, "ids"),
    "POST /webhooks": ({"endpoint": "{endpoint}", "events": ["email.complained"]}, ""),
    "PATCH /webhooks/{webhook}": ({}, "endpoint events status webhook_id"),
    "POST /queue/failed/replay": ({"all": True}, f"ids {EMAIL_FILTERS} {PAGING}"),
    "POST /queue/failed/purge": ({"all": True}, f"ids {EMAIL_FILTERS} {PAGING}"),
    "POST /queue/pause": ({}, "priority"),
    "POST /queue/resume": ({}, "priority"),
    "POST /queue/cancel": ({"session_id": "none"}, ""),
    "POST /api-keys": ({"name": "app"}, "permission rate domain_id"),
    "PATCH /api-keys/{key}": ({}, "name rate"),
    "POST /api-keys/{key}/rotate": ({}, "grace"),
    "POST /erasures": ({"address": "nobody@example.com"}, "recipient_id remove_suppression"),
    "PUT /providers/spare": ({"host": "127.0.0.1", "enabled": False}, PROVIDER_FIELDS),
    "PATCH /providers/quiet": ({}, "connections rate order from_domains enabled"),
    "PATCH /settings": (
        {},
        "queue_delivery retries timezone brand_name brand_logo_url brand_color keep_jobs "
        "keep_content keep_emails from",
    ),
}
#: Each route that reads its query, with its parameters.
QUERIES = {
    "GET /emails": f"{EMAIL_FILTERS} {PAGING}",
    "GET /emails/{email}/attachments": PAGING,
    "GET /emails/{email}/attachments/0": "download",
    "GET /queue/failed": f"{EMAIL_FILTERS} {PAGING}",
    "GET /templates/hello": "locale",
    "GET /suppressions": f"origin q {PAGING}",
    "GET /notifications": f"topic status severity recipient session_id q {PAGING}",
    "GET /notifications/{notification}": DELIVERY_FILTERS,
    "GET /notifications/{notification}/deliveries": DELIVERY_FILTERS,
    "GET /topics": PAGING,
    "GET /recipients": f"q group {PAGING}",
    "GET /recipients/ada/inbox": f"status {PAGING}",
    "GET /webhooks": PAGING,
    "GET /api-keys": PAGING,
    "GET /audit": f"action {PAGING}",
    "DELETE /templates/hello": "locale",
}
#: Fields that take one of a few words.
CHOSEN = {"priority", "severity", "type", "status", "permission", "tls"}


class Caller(Pins):
    """Makes requests such as `GET /emails/{email}`, and notes their replies."""

    def __init__(self, request, client):
        super().__init__(request)
        self.client = client

    async def __call__(self, line, body=None, *, name=None, about="", only=None, **options):
        """`name` is for the id in the reply. `only="status"` leaves out a success's body."""
        noting = {each: options.pop(each, ()) for each in ("loose", "growing")}
        client = options.pop("client", self.client)
        method, url = line.format_map(self.names).split(" ")
        if body is not None:
            options["content"] = self._filled(json.dumps(body))
            options["headers"] = {"Content-Type": "application/json", **options.get("headers", {})}
        reply = await client.request(method, url, **options)
        seen = {"status": reply.status_code}
        seen["type"] = reply.headers.get("content-type", "").partition(";")[0]
        seen |= {name: reply.headers[name] for name in HEADERS.split() if name in reply.headers}
        if reply.status_code == 405:
            seen["allow"] = sorted(re.findall(r"\w+", reply.headers.get("allow", "")))
        is_json = seen["type"] == "application/json" and method != "HEAD"
        if is_json and not (only and reply.is_success):
            seen["body"] = reply.json()
        label = about or ("" if body is None else json.dumps(body).replace('"', "'")[:160])
        self.note(f"{line} {label}".strip(), seen, **noting)
        if name:
            assert reply.is_success, reply.text
            self.names[name] = reply.json()["id"]
        return reply

    def _filled(self, text):
        return re.sub(r"\{(\w+)\}", lambda found: str(self.names[found[1]]), text)


@pytest.fixture
def settings(settings):
    return settings | {"public_url": PUBLIC_URL, "webhook_allow": "127.0.0.1/32"}


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def call(request, api, endpoint):
    call = Caller(request, api)
    call.names["endpoint"] = endpoint.url
    return call


@pytest.fixture
async def furnished(mail, call, endpoint):
    """One of each thing that a path can name."""
    await mail.templates.put("hello", subject="Hi", text="Hi")
    await mail.topics.put("news", channels=["inbox"])
    await mail.recipients.put("ada", email="ada@example.com")
    await mail.providers.put("quiet", {"kind": "log", "enabled": False})
    made = {
        "sent": await mail.send_inline(**HELLO),
        "email": await mail.send(**HELLO, html="<p>Hi</p>", attachments=FILES, scheduled_at=LATER),
        "notification": await mail.notify(**NOTICE),
        "webhook": await mail.webhooks.create(endpoint=endpoint.url, events=["email.complained"]),
        "key": await mail.keys.create(name="app"),
    }
    call.names |= {name: thing.id for name, thing in made.items()}
    await routed(mail, made["notification"].id)


async def routed(mail, id):
    async def is_routed():
        return (await mail.notifications.get(id)).status == "routed"

    await eventually(is_routed)


def released_operations():
    labels = (label for label, _ in recorded("routes") if label.startswith("operation "))
    return [label.split()[1:] for label in labels]


async def test_the_openapi_document_keeps_its_operations(call):
    for path in ("/docs", "/docs/openapi.json", "/openapi.json"):
        reply = await call(f"GET {path}", only="status", headers={"Authorization": ""})
    for path, methods in reply.json()["paths"].items():
        for method in sorted(methods.keys() & {"get", "put", "post", "patch", "delete"}):
            call.note(f"operation {method.upper()} {re.sub('{.*?}', '*', path)}", True)
    call.check()


def test_a_successful_reply_is_recorded_for_every_released_operation():
    succeeded = {
        " ".join(label.split(" ")[:2]).partition("?")[0]
        for label, reply in recorded("routes")
        if isinstance(reply, dict) and reply.get("status") == 200
        if "body" in reply or reply["type"] != "application/json"
    }
    operations = [" ".join(operation) for operation in released_operations()]
    fixed = {operation for operation in operations if "*" not in operation}

    def is_pinned(operation):
        pattern = operation.replace("*", "[^/]+")
        return any(re.fullmatch(pattern, line) for line in succeeded - (fixed - {operation}))

    assert len(operations) > 70
    assert [operation for operation in operations if not is_pinned(operation)] == []


async def test_who_may_call_each_route(mail, call, client_for):
    keys = {"none": None, "unknown": "ms_" + "0" * 48}
    for permission in ("sending_access", "read_only", "full_access"):
        keys[permission] = (await mail.keys.create(name="app", permission=permission)).token
    clients = {name: client_for(mail, key) for name, key in keys.items()}

    for method, path in released_operations():
        seen = {}
        for name, client in clients.items():
            # A body that no route takes shows that the key is checked first, and changes nothing.
            reply = await client.request(method, path.replace("*", "0"), content=b"{")
            refused = reply.status_code in (401, 403)
            seen[name] = reply.json() if refused else reply.status_code
        call.note(f"{method} {path} by each key", seen)
    for written in ("", "Bearer", "Basic abc", f"bearer  {ADMIN_KEY} ", ADMIN_KEY, "Bearer é"):
        about = repr(written.replace(ADMIN_KEY, "KEY"))
        await call("GET /topics", headers={"Authorization": written.encode()}, about=about)
    call.check()


async def test_a_key_sees_only_what_it_may(mail, call, furnished, client_for):
    for permission in ("sending_access", "read_only"):
        key = await mail.keys.create(name="other", permission=permission)
        options = {"client": client_for(mail, key.token), "about": permission}
        for path in ("/emails", "/emails/{sent}", "/emails/{email}/raw", "/notifications"):
            await call(f"GET {path}", **options)
        await call("GET /notifications/{notification}", **options)
        await call("GET /notifications/{notification}/deliveries", **options)
        await call("GET /emails/{email}/attachments", **options)
        await call("PATCH /emails/{email}", {"scheduled_at": LATER}, **options)
        await call("POST /emails/{email}/cancel", **options)
    call.check()


async def test_sending_and_reading_email(mail, call, smtp):
    everything = HELLO | {
        "from": "Billing <billing@example.com>",
        "to": ["Ada <ada@example.com>"],
        "cc": "bo@example.com",
        "bcc": ["cy@example.com"],
        "reply_to": "help@example.com",
        "html": '<img src="cid:logo"><img src="cid:dot">',
        "headers": {"X-Order": 7, "X-Note": "a", "X-None": None},
        "attachments": FILES,
        "tags": [{"name": "kind", "value": "receipt"}, {"name": "bare"}],
        "priority": "high",
        "expires_in": "1h",
        "sensitive": False,
        "session_id": "s1",
        "providers": ["smtp"],
    }
    await call("POST /emails", everything, name="email", about="with every field")
    await reaches(mail, call.names["email"], "sent")
    await call("GET /emails/{email}")
    assert (await call("GET /emails/{email}/raw")).content == smtp.messages[0].data
    for query in ("", "?limit=1", "?after=0", "?before=2&limit=1", "/0", "/1", "/3", "/x"):
        await call("GET /emails/{email}/attachments" + query)
    assert (await call("GET /emails/{email}/attachments/0?download=true")).content == b"hi"

    await call("POST /emails", HELLO | {"subject": "Later", "scheduled_at": LATER}, name="later")
    await call("GET /emails/{later}")
    await call(
        "PATCH /emails/{later}", {"id": "{later}", "scheduled_at": "2027-03-01T09:00:00+01:00"}
    )
    await call("PATCH /emails/{later}", {"id": NO_ID, "scheduled_at": LATER})
    for query in [
        "status=sent",
        "status=queued",
        "to=bo@example.com",
        "tag=kind",
        "tag=kind:receipt",
        "tag=kind:other",
        "session_id=s1",
        "provider=smtp",
        "since=2027-01-16T00:00:00Z",
        "until=2027-01-14T00:00:00Z",
        "since=2027-01-01T00:00:00Z&q=Later",
        "q={email}",
        "limit=1",
        "after={later}",
        "before={email}",
    ]:
        await call(f"GET /emails?{query}")
    for _ in range(2):
        await call("POST /emails/{later}/cancel")
    await call("GET /emails/{later}")
    await call("POST /emails/{email}/cancel")
    await call("POST /emails/{email}/retry")
    await call("PATCH /emails/{email}", {"scheduled_at": LATER})

    use = {"id": "password_reset", "variables": {"url": PUBLIC_URL}, "locale": "es"}
    secret = {"to": "ada@example.com", "template": use | {"timezone": "Europe/Madrid"}}
    await call("POST /emails", secret, name="secret")
    await reaches(mail, call.names["secret"], "sent")
    await call("GET /emails/{secret}", loose=["subject"])
    await call("GET /emails/{secret}/raw")
    await call("GET /emails/{secret}/attachments")
    call.check()


async def test_batches_and_idempotency(mail, call):
    later = HELLO | {"scheduled_at": LATER}
    bodies = {"/emails": later, "/emails/batch": [later, later], "/notifications": NOTICE}
    others = {"/emails": HELLO, "/emails/batch": [HELLO], "/notifications": NOTICE | {"to": "bo"}}
    await mail.queue.pause()
    for path, body in bodies.items():
        key = {"headers": {"Idempotency-Key": path}}
        first = await call(f"POST {path}", body, about="with a key", **key)
        assert (await call(f"POST {path}", body, about="again", **key)).json() == first.json()
        await call(f"POST {path}", others[path], about="another with that key", **key)
        for odd in ("", "k" * 257):
            about = f"with a key of {len(odd)}"
            await call(f"POST {path}", body, about=about, headers={"Idempotency-Key": odd})
    mixed = [later, {"subject": "Hi", "text": "Hi"}, later | {"colour": 1}, 7]
    for mode in ("strict", "permissive", "PERMISSIVE", "lax"):
        await call("POST /emails/batch", mixed, about=mode, headers={"x-batch-validation": mode})
    for body in ([], {}, later, [later | {"to": 7}], [later | {"colour": 1}], [later] * 101):
        await call("POST /emails/batch", body)
    call.check()


async def test_inline_delivery_news_and_the_test_mail(mail, call, smtp):
    await call("PATCH /settings", {"queue_delivery": False}, only="status")
    await call("POST /emails", HELLO, name="email")
    await call("POST /emails/{email}/events", {"type": "delivered"})
    news = {"type": "bounced", "address": "ada@example.com", "permanent": False, "detail": "Full"}
    await call("POST /emails/{email}/events", news)
    await call("POST /emails/{email}/events", news | {"address": "bo@example.com"})
    await call("GET /emails/{email}")
    await call("POST /emails", HELLO, name="bounced")
    as_mail = {"headers": {"Content-Type": "message/rfc822"}}
    ours = BOUNCE.format(smtp.messages[1].parsed["Message-ID"])
    await call("POST /bounces", content=ours, about="ours", **as_mail)
    await call("POST /bounces", content=ours, about="with no type")
    await call("POST /bounces", content=BOUNCE.format("<a@b.example>"), about="other", **as_mail)
    await call("POST /bounces", content="Subject: Hi\r\n\r\nHi\r\n", about="no bounce", **as_mail)
    await call("GET /suppressions")
    await call("POST /emails", HELLO, about="to a suppressed address")

    test_mail = {"to": ["bo@example.com"], "from": "shop@example.com", "provider": "smtp"}
    await call("POST /mail/test", test_mail)
    await call("POST /mail/test", test_mail | {"overrides": {"ehlo": "shop.example"}})
    await call("POST /mail/test", test_mail | {"provider": "none"})
    smtp.on("rcpt", "550 5.7.1 Not from you")
    await call("POST /mail/test", test_mail, about="refused")
    await call("POST /emails", HELLO | {"to": "bo@example.com"}, loose=["message"])
    call.check()


async def test_the_queue(mail, call, smtp):
    smtp.on("rcpt", "550 5.7.1 Not from you")
    for name in ("a", "b", "c", "d"):
        email = HELLO | {"to": f"{name}@example.com", "session_id": name, "tags": [{"name": name}]}
        await call("POST /emails", email, name=f"email_{name}")
        await reaches(mail, call.names[f"email_{name}"], "failed")
    await call("GET /emails/{email_a}")
    for query in ("", "?limit=1", "?to=a@example.com", "?tag=b", "?session_id=c", "?q={email_d}"):
        await call(f"GET /queue/failed{query}")
    await call("POST /queue/pause", {"priority": "bulk"})
    await call("POST /queue/pause")
    await call("POST /emails/{email_a}/retry")
    await call("POST /queue/failed/replay", {"ids": ["{email_b}", 999]})
    await call("POST /queue/failed/purge", {"tag": "c", "status": "failed"})
    await call("GET /queue/state")
    await call("POST /queue/failed/replay", {"all": True})
    await call("POST /queue/failed/purge", {"all": True})
    await call("POST /queue/cancel", {"session_id": "a"})
    await call("POST /queue/process")
    smtp.reset()
    await call("POST /queue/resume", {"priority": "high"})
    await call("POST /queue/resume")
    await drained(mail)
    await call("GET /queue/state", loose=["sessions", "messages"])
    await call("GET /metrics")
    call.check()


async def test_templates(call):
    template = {
        "subject": "Hi {{ name }}",
        "html": "<p>Hi {{ name }}</p>",
        "text": "Hi {{ name }}",
        "required": ["name"],
        "inline_css": False,
        "sensitive": True,
        "priority": "bulk",
        "expires_in": "2h",
    }
    await call("PUT /templates/hello", template)
    await call("PUT /templates/hello", {"locale": "es", "subject": "Hola", "text": "Hola"})
    await call("GET /templates", growing=["data", "locales"], loose=["subject"])
    await call("GET /templates/hello")
    await call("GET /templates/hello?locale=es")
    await call("GET /templates/hello?locale=fr")
    await call("POST /templates/hello/render", {"variables": {"name": "<Ada>"}, "timezone": "UTC"})
    await call("POST /templates/hello/render", {"variables": {"name": "Ada"}, "locale": "es"})
    await call("POST /templates/hello/render", loose=["message"])
    await call("PUT /templates/broken", {"subject": "Hi", "text": "{% if %}"}, loose=["message"])
    await call("DELETE /templates/hello?locale=es")
    for name in ("hello", "hello", "password_reset"):
        await call(f"DELETE /templates/{name}")
    call.check()


async def test_suppressions(call, clock):
    await call("POST /suppressions", {"email": "Ada@Example.com", "reason": "Asked"}, name="ada")
    clock.advance(1000)
    await call("POST /suppressions/batch/add", {"emails": ["bo@example.com"]})
    await call("POST /suppressions/batch/add", {"emails": ["cy@example.com", "cy"]})
    for query in ("", "?origin=manual&limit=1", "?origin=bounce", "?q=ada", "?before={ada}"):
        await call(f"GET /suppressions{query}")
    for named in ("{ada}", "ada@example.com", "ADA%40example.com", "cy@example.com"):
        await call(f"GET /suppressions/{named}")
    await call("POST /suppressions/batch/remove", {"ids": ["{ada}", NO_ID]})
    await call("POST /suppressions/batch/remove", {"emails": ["cy@example.com"]})
    for _ in range(2):
        await call("DELETE /suppressions/bo@example.com")
    call.check()


async def test_recipients_topics_and_notifications(mail, call):
    topic = {
        "title": "News",
        "channels": ["email", "inbox", "webhook"],
        "from": "news@example.com",
        "reply_to": "help@example.com",
        "providers": ["smtp"],
        "mandatory": False,
    }
    await call("PUT /topics/news", topic)
    await call("PUT /topics/tips", {"channels": ["email"], "digest": {"every": "1h"}})
    for path in ("/topics", "/topics?limit=1", "/topics?after=news", "/topics/news"):
        await call(f"GET {path}")
    ada = {"email": "ada@example.com", "name": "Ada", "locale": "es", "timezone": "Europe/Madrid"}
    await call("PUT /recipients/ada", ada | {"groups": ["ops"], "webhook_url": "{endpoint}"})
    await call("PUT /recipients/bo", {"apprise_urls": [], "addresses": {}})
    await call("PATCH /recipients/ada", {"id": "ada", "name": "Ada L", "locale": None})
    for query in ("", "/ada", "?q=ada", "?group=ops", "?limit=1", "/ada/webhook-secret"):
        await call(f"GET /recipients{query}")
    rules = [
        {"topic": "ads", "channel": "email", "enabled": False},
        {"channel": "email", "quiet_hours": {"start": "22:00", "end": "07:00"}},
        {"topic": "tips", "digest": {"every": "2h"}},
        {"topic": "weekly", "digest": {"cron": "0 9 * * 1"}},
        {"topic": "daily", "digest": "daily"},
    ]
    await call("PUT /recipients/ada/preferences", {"rules": rules})
    await call("PUT /recipients/ada/preferences", {"rules": [{"colour": 1}]})
    await call("GET /recipients/ada/preferences")

    notice = NOTICE | {
        "to": [{"group": "ops"}, "bo"],
        "body": "It shipped.",
        "url": PUBLIC_URL,
        "data": {"order": 7},
        "severity": "warning",
        "dedup_key": "order-7",
        "dedup_for": "1h",
        "channels": ["email", "inbox", "webhook"],
        "session_id": "s1",
    }
    await call("POST /notifications/preview", notice | {"at": "2027-01-15T23:00:00Z"})
    await call("POST /notifications", notice, name="notification")
    await drained(mail)
    await call("GET /notifications/{notification}")
    for query in ("recipient=bo", "channel=inbox", "decision=skip", "status=sent", "limit=1"):
        await call("GET /notifications/{notification}/deliveries?" + query)
    await call("GET /notifications/{notification}?channel=inbox&recipient=ada")
    await call("POST /notifications", NOTICE | {"topic": "tips"}, name="tip")
    await routed(mail, call.names["tip"])
    for query in [
        "topic=news",
        "status=failed",
        "severity=warning",
        "recipient=bo",
        "session_id=s1",
        "q={tip}",
        "limit=1",
        "after={tip}",
        "before={notification}",
    ]:
        await call(f"GET /notifications?{query}")
    await call("GET /recipients/ada/digests")

    item = (await call("GET /recipients/ada/inbox")).json()["data"][0]["id"]
    await call("POST /recipients/ada/inbox/read", {"ids": [item]}, about="by id")
    await call("POST /recipients/bo/inbox/read", {"all": True})
    await call("GET /recipients/ada/inbox?status=unread")
    await call("GET /recipients/ada/inbox?limit=1")
    await call("DELETE /recipients/bo")
    await call("DELETE /topics/tips")
    await call("POST /erasures", {"recipient_id": "ada", "remove_suppression": True})
    await call("POST /erasures", {"address": "nobody@example.com"})
    call.check()


async def test_the_pages_that_a_recipient_opens(mail, call, smtp, client_for):
    await mail.notify(**NOTICE | {"to": {"id": "ada", "email": "ada@example.com"}})
    await drained(mail)
    link = str(smtp.messages[0].parsed["List-Unsubscribe"]).strip(" <>")
    call.names["token"] = re.fullmatch(f"{PUBLIC_URL}/u/(.+)/unsubscribe", link)[1]
    anyone = {"client": client_for(mail, None)}
    one_click = {"List-Unsubscribe": "One-Click"}

    for path in ("/u/{token}", "/u/{token}/unsubscribe", "/u/{token}/", "/u/x", "/u/x/unsubscribe"):
        for method in ("GET", "HEAD", "PUT"):
            await call(f"{method} {path}", loose=["message"], **anyone)
    await call("POST /u/x", **anyone)
    await call("POST /u/x/unsubscribe", data=one_click, **anyone)
    spanish = await anyone["client"].get("/u/x", headers={"Accept-Language": "es-MX,en;q=0.5"})
    assert 'lang="es"' in spanish.text
    for about, form in {
        "urlencoded": {"data": one_click},
        "multipart": {"files": {"List-Unsubscribe": (None, "One-Click")}},
        "with no body": {},
    }.items():
        await call("GET /recipients/ada/unsubscribes")
        await call("POST /u/{token}/unsubscribe", about=about, **form, **anyone)
        await call("GET /recipients/ada/unsubscribes")
        await call("POST /u/{token}", data={"shown": "news", "wanted": "news"}, **anyone)
    await call("POST /u/{token}", data={"shown": ["news"]}, about="unticked", **anyone)
    await call("GET /recipients/ada/unsubscribes")
    await call("POST /u/{token}", data={"shown": "x" * 257_000}, about="too large", **anyone)
    call.check()


async def test_webhooks(mail, call, endpoint):
    await call("POST /webhooks", {"endpoint": "{endpoint}", "events": ["email.sent"]}, name="hook")
    await call("POST /webhooks", {"endpoint": "{endpoint}", "events": ["email.eaten"]})
    await call("POST /webhooks", {"endpoint": "nowhere", "events": ["email.sent"]})
    await call("POST /emails", HELLO | {"tags": [{"name": "a", "value": "b"}]}, name="email")
    [event] = await endpoint.received()
    await drained(mail)
    signed = {name: True for name in event.headers if name.startswith(("svix-", "webhook-"))}
    call.note("the event", {"headers": signed, "body": event.json()})
    await call("GET /webhooks/{hook}/health")
    change = {"endpoint": "{endpoint}", "events": ["email.failed"], "status": "disabled"}
    await call("PATCH /webhooks/{hook}", change | {"webhook_id": "{hook}", "id": "{hook}"})
    await call("GET /webhooks", loose=["signing_secret"])
    await call("GET /webhooks/{hook}", loose=["signing_secret"])
    await call("POST /webhooks/{hook}/signing-secret/rotate")
    await call("DELETE /webhooks/{hook}")
    call.check()


async def test_settings_providers_keys_and_the_audit_trail(mail, call, smtp, client_for):
    await call("GET /settings")
    await call("PATCH /settings", {"retries": 5, "from": "a@example.com", "keep_jobs": "1d"})
    await call("DELETE /settings/retries")
    fields = smtp.fields(username="mailer", password="correct horse", rate="5/s", order=1)
    await call("PUT /providers/spare", fields | {"from_domains": ["example.com"]}, about="whole")
    await call("PATCH /providers/spare", {"enabled": False, "rate": None})
    await call("PATCH /providers/spare", {"tls": "tls"})
    read = await call("GET /providers/spare")
    await call("PUT /providers/spare", read.json(), about="as it was read")
    await call("GET /providers")
    await call("DELETE /providers/spare")
    await call("DELETE /providers/smtp")

    key = {"name": "app", "permission": "read_only", "rate": "2/m"}
    issued = await call("POST /api-keys", key, name="key")
    limited = client_for(mail, issued.json()["token"])
    for _ in range(3):
        await call("GET /emails", client=limited)
    await call("PATCH /api-keys/{key}", {"name": "shop", "rate": None})
    await call("POST /api-keys/{key}/rotate", {"grace": "1h"})
    await call("GET /api-keys", loose=["last_used_at"])
    await call("GET /api-keys/{key}", loose=["last_used_at"])
    await call("DELETE /api-keys/{key}")
    await call("GET /emails", client=limited, about="revoked")
    await call("GET /audit", loose=["id"], growing=["data"])
    await call("GET /audit?action=setting.reset&limit=1", loose=["id"])
    call.check()


async def test_a_service_that_cannot_send(start, request, client_for):
    mail = await start(smtp_url=None, from_=None)
    call = Caller(request, client_for(mail))
    await call("POST /emails", HELLO | {"from": "shop@example.com"}, loose=["message"])
    await call("POST /mail/test", {"to": "ada@example.com"}, loose=["message"])
    await call("GET /healthz")
    await call("GET /readyz")
    await mail.stop()
    await call("GET /healthz")
    await call("GET /readyz")
    await call("GET /emails", loose=["message"])
    call.check()


async def test_unknown_missing_null_and_mistyped_fields(call, furnished):
    for line, (least, others) in BODIES.items():
        await call(line, least | {"colour": 1}, about="unknown colour", only="status")
        for field in least:
            rest = {name: least[name] for name in least if name != field}
            if field != "enabled":
                await call(line, rest, about=f"without {field}", only="status")
        for field in dict.fromkeys([*least, *others.split()]):
            await call(line, least | {field: 1.5}, about=f"{field}=1.5", only="status")
            if field in CHOSEN:
                await call(line, least | {field: "odd"}, about=f"{field}=odd", only="status")
            # Null would switch on a provider that no server stands behind.
            if field != "enabled":
                await call(line, least | {field: None}, about=f"{field}=null", only="status")
    call.check()


async def test_wrong_values_and_limits(call, furnished):
    for about, change in {
        "no address": {"to": "ada"},
        "a mistyped address": {"to": [7]},
        "101 recipients": {"to": [f"a{n}@example.com" for n in range(101)]},
        "a long subject": {"subject": "s" * 2001},
        "a mistyped header": {"headers": {"X-A": []}},
        "a nameless tag": {"tags": [{"value": "a"}]},
        "an empty tag": {"tags": [{"name": ""}]},
        "a tag's unknown field": {"tags": [{"name": "a", "colour": 1}]},
        "101 tags": {"tags": [{"name": f"t{n}"} for n in range(101)]},
        "an empty attachment": {"attachments": [{"filename": "a.txt"}]},
        "an attachment by path": {"attachments": [{"filename": "a.txt", "path": "{endpoint}"}]},
        "bad base64": {"attachments": [{"filename": "a.txt", "content": "*"}]},
        "a nameless template": {"template": {}},
        "an unknown template": {"template": {"id": "none"}, "text": None},
        "mistyped variables": {"template": {"id": "hello", "variables": []}},
        "a bad time": {"scheduled_at": "soon"},
        "a bad duration": {"expires_in": "long"},
        "a long session": {"session_id": "s" * 257},
        "an unknown provider": {"providers": ["none"]},
        "text for a boolean": {"sensitive": "true"},
        "Python's spelling": {"from_": "shop@example.com"},
    }.items():
        await call("POST /emails", HELLO | change, about=about)
    for change in ({"to": []}, {"to": [7]}, {"topic": ""}, {"channels": ["owl"]}, {"title": ""}):
        await call("POST /notifications", NOTICE | change)
    for change in ({"email": "ada"}, {"timezone": "Mars"}, {"addresses": {"owl": ["a"]}}):
        await call("PUT /recipients/bo", change)
    await call("POST /api-keys", {"name": ""})
    await call("POST /api-keys", {"name": "app", "rate": "fast"})
    await call("POST /api-keys", {"name": "app", "domain_id": "d"})
    await call("POST /suppressions/batch/add", {"emails": []})
    await call("PUT /providers/spare", {"kind": "owl"})
    call.check()


async def test_bodies_that_are_not_plain_json_objects(call, furnished):
    for line in [*BODIES, "POST /emails/batch"]:
        for content in (b"{", b"[]", b"null", b"", b" \n"):
            await call(line, content=content, about=repr(content), only="status")
        too_large = {"content": b"{}", "headers": {"Content-Length": str(41 << 20)}}
        await call(line, about="declared too large", **too_large)
    for line in ("POST /emails", "POST /notifications", "PATCH /settings"):
        for content in (
            b'"a"',
            b'{"a": NaN}',
            b'{"a": "\xff"}',
            b"{} x",
            b"a=1",
            b"[" * 65 + b"]" * 65,
        ):
            await call(line, content=content, about=repr(content[:20]))

    async def chunks():
        for _ in range(41):
            yield b" " * (1 << 20)

    for path in ("/emails", "/bounces", "/notifications"):
        await call(f"POST {path}", content=chunks(), about="too large, in chunks")
    large = HELLO | {"attachments": [{"filename": "a.bin", "content": "AAAA" * (3 << 20)}]}
    await call("POST /emails", large | {"scheduled_at": LATER}, about="of 12 MB")
    call.check()


async def test_json_is_read_leniently(call, furnished):
    form = "application/x-www-form-urlencoded"
    for line, (least, _) in BODIES.items():
        content = json.dumps(least).replace("{endpoint}", call.names["endpoint"]).encode()
        await call(line, content=b"\xef\xbb\xbf" + content, about="with a BOM", only="status")
        await call(line, content=content, about="with no type", only="status")
        await call(line, content=content, headers={"Content-Type": form}, about=form, only="status")
    for kind in ("text/plain", "multipart/form-data", "application/json; charset=latin-1", "?"):
        content = '{"name": "Zoë"}'.encode()
        await call(
            "PUT /recipients/bo", content=content, headers={"Content-Type": kind}, about=kind
        )
    await call("PUT /recipients/bo", content='{"name": "Zoë"}'.encode("utf-16"), about="UTF-16")
    await call("PUT /recipients/bo", content=b'{"name": "a", "name": "b"}', about="a field twice")

    odd = "a\ud83db\x00c"
    email = HELLO | {"subject": "a\ud83db", "text": odd, "scheduled_at": LATER}
    await call("POST /emails", email, name="odd")
    await call("GET /emails/{odd}")
    await call("POST /emails/batch", [email])
    await call("POST /emails", HELLO | {odd: 1})
    await call("PUT /recipients/bo", {"name": odd})
    await call("POST /notifications/preview", NOTICE | {"title": odd}, only="status")
    await call("PUT /templates/odd", {"subject": "Hi", "text": odd})
    await call("PATCH /settings", {"brand_name": "a\ud83db"})
    for path in ("/queue/process", "/emails/{odd}/cancel"):
        await call(f"POST {path}", content=b"{", about="ignores its body", only="status")
    call.check()


async def test_query_parameters(call, furnished):
    for line, parameters in QUERIES.items():
        await call(f"{line}?colour=1")
        for name in parameters.split():
            await call(f"{line}?{name}=odd!", only="status")
        if "limit" in parameters:
            for limit in ("0", "100", "101", "-1", "1.0", "", "1&limit=200", "200&limit=1"):
                await call(f"{line}?limit={limit}", only="status")
            await call(f"{line}?after={NO_ID}&before={NO_ID}", only="status")
    for query in ("status=", "status", "q=%FF%00", "q=a+b", "limit=99999999999", "Limit=1"):
        await call(f"GET /emails?{query}", only="status")
    for path in ("/emails/{email}", "/templates", "/settings", "/queue/state", "/healthz"):
        await call(f"GET {path}?colour=1", only="status")
    call.check()


async def test_things_that_do_not_exist(call):
    bodies = {re.sub(r"^(\w+ /[\w-]+/)(\{\w+\}|ada|bo)", r"\1*", k): v for k, v in BODIES.items()}
    for method, path in released_operations():
        if "*" in path and (method != "PUT" or path.count("/") > 2):
            body = bodies.get(f"{method} {path}", [None])[0]
            for id in (NO_ID, "none"):
                await call(f"{method} {path.replace('*', id)}", body)
    call.check()


async def test_odd_paths_and_methods(call, furnished):
    for id in ("a%20b", "a+b", "a@b.example", "Zo%C3%AB", "a%3Fb%23c", "a%2541", "a:b|c", "007"):
        await call(f"PUT /recipients/{id}", {})
        await call(f"GET /recipients/{id}/preferences")
    for id in ("batch", "a%2Fb", "a%00b", "%FF", "%20a", "a.json", "x" * 257):
        await call(f"PUT /recipients/{id}", {})
    for topic in ("emails", "templates", "topics", "providers", "suppressions", "api-keys"):
        for id in ("a%20b", "%C3%AB", "%00"):
            await call(f"GET /{topic}/{id}")
    call.names["upper"] = call.names["email"].upper()
    await call("GET /emails/{upper}/raw")
    await call("POST /suppressions", {"email": "a+b@example.com"}, only="status")
    await call("GET /suppressions/a+b@example.com")
    await call("POST /emails/", HELLO)
    for path in ("/emails/", "/emails/{email}/", "/topics//news", "/healthz/", "/docs/", "/Emails"):
        await call(f"GET {path}", only="status")
    for path in [
        "/nowhere",
        "/emails/{email}/nowhere",
        "/domains",
        "/audiences/1/contacts",
        "/broadcasts",
        "/events",
        "/emails/receiving",
        "/emails/metrics",
        "/emails/{email}/share",
        "/logs",
        "/oauth/grants",
        "/webhooks/{webhook}/events",
        "/templates/hello/publish",
    ]:
        await call(f"GET {path}")
    for line in [
        "DELETE /emails",
        "PUT /emails/{email}",
        "GET /emails/batch",
        "GET /bounces",
        "POST /healthz",
        "POST /templates",
        "POST /topics",
        "PATCH /topics/news",
        "GET /queue/pause",
        "PUT /settings",
    ]:
        await call(line)
    await call("GET /nowhere", headers={"Authorization": ""}, about="with no key")
    await call("DELETE /emails", headers={"Authorization": ""}, about="with no key")
    await call("GET /topics/none", headers={"Accept": "text/html"}, about="from a browser")
    await call("GET /topics/news", headers={"Accept": "text/html"}, about="from a browser")
    call.check()


class HiddenFields(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.values = {}
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        if (found := dict(attributes)).get("type") == "hidden":
            self.values[found["name"]] = found.get("value") or ""


async def test_the_addresses_of_the_console(mail, call, furnished, client_for):
    reader = await mail.keys.create(name="watcher", permission="read_only")
    browsers = {"nobody": client_for(mail, None)}
    for name, key in {"reader": reader.token, "admin": ADMIN_KEY}.items():
        browser = browsers[name] = client_for(mail, None)
        form = HiddenFields((await browser.get("/admin/sign-in")).text).values
        assert (await browser.post("/admin/sign-in", data=form | {"key": key})).is_redirect

    for page in [
        "/admin",
        "/admin/",
        "/admin?span=7d",
        "/admin/sign-in",
        "/admin/enter?token=x",
        "/admin/emails",
        "/admin/emails?q=ada&status=sent",
        "/admin/emails/{email}",
        "/admin/emails/{email}?view=text",
        "/admin/emails/{email}/preview",
        "/admin/emails/{email}/raw",
        "/admin/emails/none",
        "/admin/emails/{email}/attachments/0",
        "/admin/queue",
        "/admin/queue/failed",
        "/admin/templates",
        "/admin/new-template",
        "/admin/new-template/preview",
        "/admin/templates/hello",
        "/admin/templates/password_reset?locale=es",
        "/admin/templates/hello/preview",
        "/admin/notifications",
        "/admin/notifications/{notification}",
        "/admin/recipients",
        "/admin/recipients/ada",
        "/admin/topics",
        "/admin/new-topic",
        "/admin/topics/news",
        "/admin/suppressions",
        "/admin/settings",
        "/admin/new-provider/smtp",
        "/admin/providers/quiet",
        "/admin/webhooks",
        "/admin/webhooks/{webhook}",
        "/admin/keys",
        "/admin/keys/{key}",
        "/admin/audit",
    ]:
        seen = {}
        for name, browser in browsers.items():
            reply = await browser.get(page.format_map(call.names))
            kind = reply.headers.get("content-type", "").partition(";")[0]
            seen[name] = reply.headers.get("location") or f"{reply.status_code} {kind}"
        call.note(f"GET {page}", seen)
    missing = await browsers["admin"].get("/admin/nowhere")
    assert (missing.status_code, missing.headers["content-type"][:9]) == (404, "text/html")
    call.check()
