"""Uses every feature that stores something, and leaves work waiting in every state.

The clock stands still, so whatever fails once waits for its retry. The last steps leave work in
flight, so a dump of the database is what a crash would leave.
"""

import base64
import re
import socket
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from tests.support import samples
from tests.support.endpoint import Endpoint
from tests.support.mail import sql
from tests.support.routing import settled, text_of
from tests.support.smtp import HOST, Hold, SmtpServer
from tests.support.tokens import CLIENT_ID, CLIENT_SECRET, FIRST_REFRESH_TOKEN, TokenEndpoint
from tests.support.waiting import eventually

#: The ports that a sample names. Connections to them are redirected to the stand-ins.
PORTS = {"smtp": 11, "office": 12, "tokens": 13, "up": 14, "down": 15, "slow": 16}
UP, DOWN, SLOW = (f"{HOST}:{PORTS[name]}" for name in ("up", "down", "slow"))
LOGIN = ("mailer", "correct horse")
PUBLIC_URL = "https://mail.example.com"
BOOT = {
    "smtp_url": None,
    "from_": None,
    "public_url": PUBLIC_URL,
    "smtp_listen": f"{HOST}:0",
    "webhook_allow": f"{HOST}/32",
    "chat_allow": "json",
    "providers": {
        "office": {
            "host": HOST,
            "port": PORTS["office"],
            "tls": "none",
            "username": "desk@office.example.com",
            "from_domains": ["office.example.com"],
            "oauth2": {
                "token_url": f"http://{HOST}:{PORTS['tokens']}/token",
                "client_id": CLIENT_ID,
                "client_secret": CLIENT_SECRET,
                "refresh_token": FIRST_REFRESH_TOKEN,
            },
        },
        "spare": {"kind": "log", "order": 9},
    },
}
FILE = bytes(range(256))
ATTACHMENT = {"filename": "März.bin", "content": base64.b64encode(FILE).decode()}
RELAYED = (
    "From: scanner@example.com\r\nTo: ada@example.com\r\nSubject: Relayed\r\n"
    "Message-ID: <scan-1@example.com>\r\nDate: Fri, 15 Jan 2027 08:00:00 +0000\r\n"
    "Content-Type: text/plain; charset=utf-8\r\n\r\nGrüße\r\n"
).encode()
#: One more than routing takes in a page.
CROWD = [f"crowd-{number:02}" for number in range(33)]
BUSY = [f"Busy {number}" for number in range(5)]


@contextmanager
def stand_ins(monkeypatch):
    with ExitStack() as stack:
        tokens = stack.enter_context(TokenEndpoint(rotates=True))
        servers = {
            "smtp": SmtpServer(login=LOGIN),
            "office": SmtpServer(accepts_token=tokens.accepts),
            "up": Endpoint(),
            "down": Endpoint(),
            "slow": Endpoint(),
        }
        ports = {PORTS[name]: stack.enter_context(one).port for name, one in servers.items()}
        ports[PORTS["tokens"]] = int(re.search(r":(\d+)/", tokens.url)[1])
        samples.redirect_ports(monkeypatch, ports)
        yield SimpleNamespace(tokens=tokens, **servers)


def csrf_of(page):
    return re.search(r'name="_csrf_token" value="([^"]+)"', page.text)[1]


class Scenario:
    """`run` returns what the service's users would hold: ids, keys, links and cookies."""

    def __init__(self, mail, client_for, outside, monkeypatch):
        self.mail, self.client_for, self.outside = mail, client_for, outside
        self.monkeypatch = monkeypatch
        self.held = {"emails": {}, "notifications": {}, "keys": {}, "repeats": []}

    async def run(self):
        self.monkeypatch.setattr(socket, "gethostname", lambda: "mail.example.com")
        self.outside.down.status = 500
        samples.break_inbox(self.monkeypatch, fails_for="ivy", hangs_for=CROWD[-1])
        await self.configure()
        await self.finish_mail()
        await self.leave_retries()
        await self.leave_notifications()
        await self.sign_in()
        await self.leave_work_in_flight()
        await self.leave_a_paused_queue()
        self.held["refresh_token"] = self.outside.tokens.refresh_token
        return self.held

    async def call(self, method, path, body=None, *, key=None, once=None):
        client = self.client_for(self.mail, key) if key else self.client_for(self.mail)
        headers = {"Idempotency-Key": once} if once else {}
        if once and "permissive" in once:
            headers["x-batch-validation"] = "permissive"
        reply = await client.request(method, path, json=body, headers=headers)
        assert reply.is_success, reply.text
        if once:
            request = {"path": path, "body": body, "headers": headers, "key": key}
            self.held["repeats"].append(request | {"answer": reply.json()})
        return reply.json()

    async def send(self, subject, *, key=None, once=None, **fields):
        body = {"to": "ada@example.com", "subject": subject, "text": "Hi"} | fields
        body = {name: value for name, value in body.items() if value is not None}
        id = (await self.call("POST", "/emails", body, key=key, once=once))["id"]
        self.held["emails"][subject] = id
        return id

    async def notify(self, title, to, *, once=None, **fields):
        body = {"topic": "comments", "to": to, "title": title} | fields
        accepted = await self.call("POST", "/notifications", body, once=once)
        self.held["notifications"][title] = accepted["id"]

    async def add(self, id, *rules, **fields):
        await self.call("PUT", f"/recipients/{id}", {"email": f"{id}@example.com"} | fields)
        if rules:
            await self.call("PUT", f"/recipients/{id}/preferences", {"rules": rules})

    async def configure(self):
        call, keys = self.call, self.held["keys"]
        settings = {"retries": 7, "from": "Shop <shop@example.com>", "brand_name": "Bücher & Co"}
        await call("PATCH", "/settings", settings | {"keep_emails": "400d"})
        main = self.outside.smtp.fields(port=PORTS["smtp"])
        await call("PUT", "/providers/main", main | {"order": 1})
        paced = {"rate": "1000/s", "from_domains": ["news.example.com"]}
        await call("PUT", "/providers/paced", main | paced)
        await call("PUT", "/providers/broken", main | {"password": "wrong", "order": 2})
        await call("PATCH", "/providers/spare", {"enabled": False})
        record = await self.mail.dkim.create("example.com", "first")
        self.held["dkim"] = record.dns_value
        for permission in ("sending_access", "read_only", "full_access"):
            body = {"name": permission, "permission": permission, "rate": "1000/s"}
            made = await call("POST", "/api-keys", body)
            keys[permission] = made["token"]
        rotated = await call("POST", f"/api-keys/{made['id']}/rotate", {"grace": "1h"})
        keys["rotated"] = rotated["token"]
        html = "<style>p{color:red}</style><p>Hello {{ name }}</p>"
        hello = {"subject": "Hello {{ name }}", "html": html, "inline_css": True}
        await call("PUT", "/templates/hello", hello | {"required": ["name"]})
        spanish = {"subject": "Hola {{ name }}", "text": "Hola", "locale": "es"}
        await call("PUT", "/templates/hello", spanish)
        topic = {"title": "Comments", "channels": ["email"], "reply_to": "desk@example.com"}
        await call("PUT", "/topics/comments", topic)
        hook = {"endpoint": f"http://{DOWN}/events", "events": ["email.bounced", "email.failed"]}
        self.held["webhook"] = await call("POST", "/webhooks", hook)
        await call("POST", "/suppressions", {"email": "never@example.com"})

    async def finish_mail(self):
        smtp = self.outside.smtp
        await self.send(
            "Sent",
            key=self.held["keys"]["sending_access"],
            once="send",
            to="Ada Löw <ada@example.com>",
            cc="bo@example.com",
            bcc="cy@example.com",
            reply_to="desk@example.com",
            html="<p>Hi</p>",
            headers={"X-Order": "7"},
            tags=[{"name": "kind", "value": "receipt"}],
            attachments=[ATTACHMENT],
            session_id="import-1",
        )
        await self.send("Suppressed", to="never@example.com")
        await self.send("Signed in", **{"from": "desk@office.example.com"})
        await self.send("Paced", **{"from": "post@news.example.com"})
        bounced = await self.send("Bounced", to="gone@example.com")
        await settled(self.mail)
        bounce = {"type": "bounced", "permanent": True, "detail": "550 5.1.1 No such user"}
        await self.call("POST", f"/emails/{bounced}/events", bounce)
        smtp.on("dot", "554 5.6.0 Message content rejected", times=1)
        await self.send("Dead")
        await settled(self.mail)
        canceled = await self.send("Canceled", scheduled_at="2027-01-15T08:30:00Z")
        await self.call("POST", f"/emails/{canceled}/cancel")

    async def leave_retries(self):
        greylist = "450 4.2.0 Greylisted"
        self.outside.smtp.on("rcpt", lambda to: greylist if to.startswith("grey") else None)
        await self.send("Retrying", to=["ada@example.com", "grey@example.com"])
        for number in range(5):
            await self.send(f"Limited {number}", providers=["broken"])
            await settled(self.mail)

    async def leave_notifications(self):
        await self.add("ada", name="Ada", locale="en", timezone="Europe/London", groups=["staff"])
        details = {"body": "Two\nlines", "url": "https://example.com/c/1", "data": {"n": [1]}}
        channels = ["email", "inbox"]
        await self.notify(
            "Heard", ["ada", "nobody"], once="notify", dedup_key="c1", channels=channels, **details
        )
        await self.add("una")
        await self.notify("Unwanted", "una")
        await settled(self.mail)
        links = {
            message.recipients[0]: link[1]
            for message in self.outside.smtp.messages
            if (link := re.search(f"<{PUBLIC_URL}(.*)>", message.parsed["List-Unsubscribe"] or ""))
        }
        heard = next(m for m in self.outside.smtp.messages if m.parsed["Subject"] == "Heard")
        self.held["unsubscribe"] = links["ada@example.com"]
        self.held["links"] = re.findall(rf"{PUBLIC_URL}(/u/[\w.=/?-]+)", text_of(heard))
        one_click = {"List-Unsubscribe": "One-Click"}
        await self.client_for(self.mail, None).post(links["una@example.com"], data=one_click)

        await self.add("grey")
        await self.notify("Gated", "grey")
        await self.add("owl", {"quiet_hours": {"start": "07:00", "end": "08:30"}})
        await self.notify("Deferred", "owl", session_id="import-1")
        await self.add("dee", {"digest": {"every": "10m"}}, webhook_url=f"http://{UP}/dee")
        for title in ("Folded one", "Folded two"):
            await self.notify(title, "dee", channels=["email", "webhook"])
        chats = [f"json://{UP}/reached", f"json://{DOWN}/missed"]
        await self.add("hal", webhook_url=f"http://{DOWN}/hal", apprise_urls=chats)
        await self.notify("Hooked", "hal", channels=["webhook", "chat"], severity="critical")
        secret = await self.call("GET", "/recipients/hal/webhook-secret")
        self.held["channel_secret"] = secret["signing_secret"]
        await self.add("ivy")
        await self.notify("Boxed", "ivy", channels=["inbox"])
        await settled(self.mail)

    async def sign_in(self):
        browser = self.client_for(self.mail, None)
        csrf = csrf_of(await browser.get("/admin/sign-in"))
        console = {"visitor": {"cookies": dict(browser.cookies), "csrf": csrf}}
        await browser.post(
            "/admin/sign-in", data={"_csrf_token": csrf, "key": self.held["keys"]["rotated"]}
        )
        csrf = csrf_of(await browser.get("/admin/settings"))
        console["session"] = {"cookies": dict(browser.cookies), "csrf": csrf}
        expired = self.client_for(self.mail, None)
        await expired.get("/admin/enter?token=old")
        console["notice"] = {"cookies": dict(expired.cookies)}
        self.held["console"] = console | {"link": samples.sign_in_link(self.mail)}

    async def leave_work_in_flight(self):
        await self.add("sam", webhook_url=f"http://{SLOW}/sam")
        for id in CROWD:
            await self.call("PUT", f"/recipients/{id}", {"groups": ["crowd"]})
        self.outside.smtp.on("dot", hold := Hold(), times=1)
        await self.send("In flight")
        await eventually(hold.reached.is_set)
        await self.notify("Half routed", [{"group": "crowd"}], channels=["inbox"])
        await eventually(
            lambda: sql(self.mail, "SELECT 1 FROM mailsvc_notifications WHERE routed_to <> ''")
        )
        self.outside.slow.hang()
        for title in BUSY:
            await self.notify(title, "sam", channels=["webhook"])
        await self.outside.slow.received(len(BUSY))

    async def leave_a_paused_queue(self):
        send = self.send
        await self.call("POST", "/queue/pause")
        await send("Queued", once="queued", priority="high", attachments=[ATTACHMENT])
        await send("Scheduled", scheduled_at="2027-01-15T08:45:00Z", priority="bulk")
        await send("Sensitive", sensitive=True, text="Code 4711", attachments=[ATTACHMENT])
        template = {"id": "hello", "variables": {"name": "Bo"}, "locale": "es"}
        await send("Templated", text=None, template=template)
        await send("Office", **{"from": "desk@office.example.com"})
        await send("News", providers=["paced", "main"], **{"from": "post@news.example.com"})
        for once in ("batch", "permissive batch"):
            message = {"to": "ada@example.com", "subject": once.capitalize(), "text": "Hi"}
            await self.call("POST", "/emails/batch", [message], once=once)
        self.held["emails"]["Relayed"] = await samples.relay(self.mail, RELAYED, sender="<>")
        await self.notify("Unrouted", "ada")
        await send("Shared", to=["eve@example.com", "ada@example.com"])
        await self.call("POST", "/erasures", {"address": "eve@example.com"})
        await send("Forgotten", to="fay@example.com", scheduled_at="2027-01-15T08:45:00Z")
        samples.interrupt_erasures(self.monkeypatch)
        with pytest.raises(InterruptedError):
            await self.mail.erasures.erase(address="fay@example.com")
        bare = '{"to": "ada@example.com", "subject": "Bare", "text": "Hi"}'
        await sql(
            self.mail, "INSERT INTO mailsvc_jobs (payload, created_at) VALUES (:bare, 0)", bare=bare
        )
