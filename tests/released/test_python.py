"""The released Python library: its names, signatures, keywords, results and plug-in contracts."""

import inspect
import sys
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import reduce
from importlib import import_module
from importlib.metadata import distribution, entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import is_typeddict

import pytest

import mailsvc
from mailsvc import BlockingMailService, MailService
from mailsvc.outbound import check_url
from mailsvc.providers.contract import Fault, Provider, ProviderKind, Result, Setting, Stage
from mailsvc.router.channel import Outcome, RemoteChannel, Reply
from mailsvc.testing.conformance import Arrival, ProviderConformance, outgoing
from mailsvc.testing.outbox import CaughtMail, Outbox
from tests.support.endpoint import Endpoint
from tests.support.mail import HELLO, drained
from tests.support.released import Pins, recorded
from tests.support.waiting import eventually, reaches

NAMES = {
    "mailsvc": "MailService BlockingMailService EmailFields AttachmentFields SendResult "
    "BatchResult EmailRecord Status MailError InvalidRequestError DeliveryError UnavailableError "
    "ConflictError NotFoundError ConfigError",
    "mailsvc.providers.contract": "Fault Outgoing Provider ProviderKind Result Setting Setup Stage",
    "mailsvc.router.channel": "Message Outcome RemoteChannel Reply",
    "mailsvc.outbound": "check_url",
    "mailsvc.testing.outbox": "Outbox CaughtMail",
    "mailsvc.testing.conformance": "Arrival Backend ProviderConformance outgoing",
}
#: What people call or construct, by module.
CALLABLES = {
    "mailsvc": "MailService BlockingMailService MailService.start MailService.stop "
    "MailService.send MailService.send_inline MailService.send_batch MailService.notify "
    "MailService.send_test MailService.ping BlockingMailService.start BlockingMailService.stop "
    "BlockingMailService.send BlockingMailService.send_inline BlockingMailService.send_batch "
    "BlockingMailService.notify BlockingMailService.call",
    "mailsvc.providers.contract": "Result Setting ProviderKind Setup Outgoing Outgoing.for_all "
    "Provider.send Provider.check Provider.close",
    "mailsvc.router.channel": "Reply RemoteChannel RemoteChannel.send RemoteChannel.check_address "
    "RemoteChannel.why_not_set_up RemoteChannel.close",
    "mailsvc.outbound": "check_url",
    "mailsvc.testing.outbox": "Outbox.wait Outbox.wait_async",
    "mailsvc.testing.conformance": "Arrival Arrival.from_bytes outgoing",
}
#: The attributes of a `MailService`, and their methods.
METHODS = {
    "emails": "get list raw attachment reschedule cancel retry",
    "news": "record read_bounce",
    "templates": "list get put delete render",
    "suppressions": "list get add remove",
    "providers": "list get put update delete",
    "settings": "get update reset",
    "queue": "state failed replay purge pause resume process cancel",
    "keys": "list get create update rotate revoke",
    "webhooks": "list get create update rotate_secret delete health",
    "dkim": "list create delete",
    "recipients": "list get put update delete preferences set_preferences unsubscribes digests "
    "webhook_secret",
    "topics": "list get put delete",
    "notifications": "list get deliveries preview",
    "inbox": "list mark_read",
    "backups": "create",
}
NOT_PUBLIC = {"self", "caller", "clock", "environ", "draft"}
NOW = datetime(2027, 1, 15, 8, tzinfo=UTC)
DAY = timedelta(days=1)
PAGING = {"limit": 5, "after": None, "before": None}


def plain(value):
    """As JSON. An attribute's name starts with a dot, to tell it from a mapping's key."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, datetime):
        return f"datetime {value.isoformat()}"
    if isinstance(value, bytes | Path):
        return "<bytes>" if isinstance(value, bytes) else "<path>"
    if isinstance(value, Mapping):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    members = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return {f".{name}": plain(member) for name, member in members.items() if not callable(member)}


def signature_of(function):
    found = [p for p in inspect.signature(function).parameters.values() if p.name not in NOT_PUBLIC]
    named = [p for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    seen = {"awaited": inspect.iscoroutinefunction(function), "positions": {}, "keywords": {}}
    for place, each in enumerate(named):
        if each.kind is not each.KEYWORD_ONLY:
            seen["positions"][str(place)] = (
                "<any>" if each.kind is each.POSITIONAL_ONLY else each.name
            )
        if each.kind is not each.POSITIONAL_ONLY:
            is_simple = isinstance(each.default, str | int | float | tuple | None)
            seen["keywords"][each.name] = plain(each.default) if is_simple else "<any>"
    # What `**fields` requires is not in its signature; the calls below show that instead.
    seen["needs"] = [place for place, each in enumerate(named) if each.default is each.empty]
    return seen


class Caller(Pins):
    """Calls a method such as `emails.get`, and notes its result."""

    def __init__(self, request, mail):
        super().__init__(request)
        self.mail = mail

    async def __call__(self, method, /, *arguments, noting=None, **keywords):
        result = reduce(getattr, method.split("."), self.mail)(*arguments, **keywords)
        result = await result if inspect.isawaitable(result) else result
        self.note(f"{method} ({', '.join(keywords)})", plain(result), **noting or {})
        return result


@pytest.fixture
def settings(settings):
    return settings | {"webhook_allow": "127.0.0.1/32"}


@pytest.fixture
def call(request, mail):
    return Caller(request, mail)


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(group, name, thing)` installs a plug-in."""

    def install(group, name, thing):
        monkeypatch.setitem(sys.modules, f"{name}_plugin", SimpleNamespace(thing=thing))
        info = tmp_path / "site" / f"{name}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {name}_plugin:thing\n")
        monkeypatch.syspath_prepend(info.parent)

    return install


def test_the_names_are_where_they_were(request):
    pins = Pins(request)
    assert set(mailsvc.__all__) >= set(NAMES["mailsvc"].split())
    for module, names in NAMES.items():
        for name in names.split():
            thing, seen = getattr(import_module(module), name), {}
            if inspect.isclass(thing):
                seen["needs"] = sorted(getattr(thing, "__abstractmethods__", ()))
                if issubclass(thing, Enum):
                    seen["members"] = {member.name: member.value for member in thing}
                    seen["is text"] = issubclass(thing, str)
                if issubclass(thing, Exception):
                    seen["bases"] = [base.__name__ for base in thing.__mro__[1:]]
                    seen |= {"status": thing.status, "name": thing.name}
                if is_typeddict(thing):
                    seen["keys"] = dict.fromkeys(thing.__annotations__, True)
                    seen["needs"] = sorted(thing.__required_keys__)
            pins.note(f"{module}.{name}", seen)
    pins.note("Provider.time_limit", Provider.time_limit)
    pins.note("ProviderConformance.refuses_mailboxes", ProviderConformance.refuses_mailboxes)
    for group in ("mailsvc.providers", "mailsvc.channels"):
        entries = distribution("mailsvc").entry_points
        pins.note(group, dict.fromkeys(sorted(entries.select(group=group).names), True))
    assert entry_points(group="pytest11", name="mailsvc")
    pins.check()


async def test_the_signatures_take_what_they_took(mail, request):
    pins = Pins(request)
    for module, names in CALLABLES.items():
        for name in names.split():
            function = reduce(getattr, name.split("."), import_module(module))
            pins.note(f"{module}.{name}", signature_of(function))
    for topic, names in METHODS.items():
        for name in names.split():
            pins.note(f"mail.{topic}.{name}", signature_of(getattr(getattr(mail, topic), name)))
    pins.check()


def test_a_result_is_recorded_for_every_method():
    called = {label.partition(" ")[0] for label, _ in recorded("python")}
    methods = {f"{topic}.{name}" for topic, names in METHODS.items() for name in names.split()}
    assert methods - called == set()


EMAIL = HELLO | {
    "cc": ("bo@example.com",),
    "bcc": ["cy@example.com"],
    "reply_to": "help@example.com",
    "html": '<img src="cid:logo">',
    "headers": {"X-Order": 7},
    "attachments": [
        {"filename": "a.png", "content": b"hi", "content_type": "image/png", "content_id": "logo"},
        {"filename": "b.txt", "content": memoryview(b"hi")},
        {"filename": "c.txt", "content": "aGk="},
    ],
    "tags": [{"name": "kind", "value": "receipt"}],
    "scheduled_at": None,
    "template": None,
    "priority": "high",
    "expires_in": DAY,
    "sensitive": False,
    "session_id": "s1",
    "providers": ["smtp"],
}
NOTICE = {
    "topic": "news",
    "to": [{"id": "ada", "email": "ada@example.com"}],
    "title": "Hi",
    "body": "It shipped.",
    "url": "https://example.com/7",
    "data": {"order": 7},
    "severity": "warning",
    "dedup_key": "order-7",
    "dedup_for": DAY,
    "channels": ["inbox"],
    "session_id": "s1",
}
EMAIL_FILTERS = {
    "to": "ada@example.com",
    "tag": "kind:receipt",
    "session_id": "s1",
    "provider": "smtp",
    "since": NOW - DAY,
    "until": NOW + DAY,
    "q": "Hello",
}
SENDERS = ({"from_": "a@example.com"}, {"from": "b@example.com"})


async def test_sending_and_reading_email(mail, call, smtp):
    for number, sender in enumerate(SENDERS):
        for method in ("send", "send_inline"):
            sent = await call(method, **EMAIL, **sender, idempotency_key=f"{method}-{number}")
            assert isinstance(sent, mailsvc.SendResult)
            assert (await reaches(mail, sent.id, "sent")).from_ in sender.values()
    assert isinstance(await call("emails.get", sent.id), mailsvc.EmailRecord)
    assert await call("emails.raw", sent.id) == smtp.messages[-1].data
    await call("emails.attachment", sent.id, 0)
    await call("emails.list", status="sent", **EMAIL_FILTERS, **PAGING | {"limit": 1})
    await call("emails.list", before=sent.id)
    await call("news.record", sent.id, type="delivered", address="bo@example.com")
    await call(
        "news.record",
        sent.id,
        type="bounced",
        address="cy@example.com",
        permanent=True,
        detail="Gone",
    )
    await call("news.read_bounce", b"Subject: Hi\r\n\r\nHi\r\n")

    use = {"id": "verify_email", "variables": {"url": "https://example.com"}, "locale": "es"}
    later = await call("send", to="ada@example.com", template=use, scheduled_at=NOW + DAY)
    await call("emails.reschedule", later.id, scheduled_at=NOW + 2 * DAY)
    await call("emails.cancel", later.id)
    messages = [EMAIL | sender for sender in SENDERS]
    assert isinstance(await call("send_batch", messages), mailsvc.BatchResult)
    await call("send_batch", messages=[HELLO, {}], permissive=True, idempotency_key="batch")
    for sender in SENDERS:
        await call("send_test", to="ada@example.com", provider="smtp", overrides={}, **sender)
    await call("ping")
    call.check()


async def test_the_queue(mail, call, smtp):
    smtp.on("rcpt", "550 5.7.1 Not from you")
    ids = [(await mail.send(**EMAIL)).id for _ in range(4)]
    await drained(mail)
    await call("queue.failed", status="failed", **EMAIL_FILTERS, **PAGING)
    await call("queue.pause", priority="bulk")
    await call("queue.pause")
    await call("emails.retry", ids[0])
    await call("queue.replay", ids=[ids[1]])
    await call("queue.purge", ids=[ids[2]])
    await call("queue.state")
    await call("queue.replay", status="failed", **EMAIL_FILTERS)
    await call("queue.purge", status="failed", **EMAIL_FILTERS)
    await call("queue.replay", all=True)
    await call("queue.purge", all=True)
    await call("queue.cancel", session_id="s1")
    await call("queue.process")
    await call("queue.resume", priority="bulk")
    await call("queue.resume")
    call.check()


async def test_notifications(mail, call, endpoint):
    topic = {"title": "News", "channels": ["inbox"], "template": "notification", "mandatory": False}
    topic |= {"reply_to": "help@example.com", "providers": ["smtp"], "digest": "off"}
    for sender in SENDERS:
        await call("topics.put", "news", **topic, **sender)
    await call("topics.put", "tips", channels=["email"], digest={"every": "1h"})
    await call("topics.get", "news")
    await call("topics.list", **PAGING)
    person = {"email": "ada@example.com", "name": "Ada", "locale": "es", "timezone": "UTC"}
    person |= {"groups": ["ops"], "webhook_url": endpoint.url, "apprise_urls": [], "addresses": {}}
    await call("recipients.put", "ada", **person)
    await call("recipients.update", "ada", **person)
    # None clears a field, and one that is left out stays.
    await call("recipients.update", "ada", locale=None)
    await call("recipients.get", "ada")
    await call("recipients.list", q="ada", group="ops", **PAGING)
    await call("recipients.set_preferences", "ada", rules=[{"topic": "ads", "enabled": False}])
    await call("recipients.preferences", "ada")
    await call("recipients.unsubscribes", "ada")
    await call("recipients.webhook_secret", "ada")

    await call("notifications.preview", **NOTICE, at=NOW + DAY)
    id = (await call("notify", **NOTICE, idempotency_key="n")).id
    await drained(mail)
    wanted = {"recipient": "ada", "channel": "inbox", "decision": "send", "status": "sent"}
    await call("notifications.get", id, **wanted, **PAGING)
    await call("notifications.deliveries", id, **wanted, **PAGING)
    wanted = {"topic": "news", "status": "routed", "severity": "warning", "recipient": "ada"}
    await call("notifications.list", **wanted, session_id="s1", q="Hi", **PAGING)
    await call("inbox.list", "ada", status="unread", **PAGING)
    await call("inbox.mark_read", "ada", ids=[id])
    await call("inbox.mark_read", "ada", all=True)
    await mail.notify(topic="tips", to="ada", title="Hi")

    async def has_a_digest():
        return (await mail.recipients.digests("ada")).data

    await eventually(has_a_digest)
    await call("recipients.digests", "ada")
    await call("recipients.delete", "ada")
    await call("topics.delete", "news")
    call.check()


async def test_managing_the_service(mail, call, endpoint, tmp_path):
    template = {"subject": "Hi {{ name }}", "html": "<p>Hi</p>", "text": "Hi", "required": ["name"]}
    template |= {"inline_css": False, "sensitive": True, "priority": "bulk", "expires_in": "2h"}
    await call("templates.put", "hello", **template)
    await call("templates.put", "hello", locale="es", subject="Hola", text="Hola")
    await call("templates.get", "hello", locale="es")
    await call("templates.list", noting={"growing": ["data", "locales"], "loose": ["subject"]})
    await call("templates.render", "hello", variables={"name": "Ada"}, locale="en", timezone="UTC")
    await call("templates.delete", "hello", locale="es")

    await call("suppressions.add", email="ada@example.com", reason="Asked")
    await call("suppressions.get", "ada@example.com")
    await call("suppressions.list", origin="manual", q="ada", **PAGING)
    await call("suppressions.remove", "ada@example.com")

    await call("providers.put", "quiet", {"kind": "log", "enabled": False})
    await call("providers.update", "quiet", fields={"order": 3})
    await call("providers.get", "quiet")
    await call("providers.list")
    await call("providers.delete", "quiet")

    await call("settings.update", {"retries": 5}, keep_jobs=DAY, from_="a@example.com")
    await call("settings.update", **{"from": None})
    await call("settings.reset", "retries")
    await call("settings.get")

    key = await call("keys.create", name="app", permission="read_only", rate="5/s", domain_id=None)
    await call("keys.update", key.id, name="shop")
    await call("keys.update", key.id, rate=None)
    await call("keys.rotate", key.id, grace="1h")
    await call("keys.rotate", key.id)
    await call("keys.get", key.id)
    await call("keys.list", **PAGING)
    await call("keys.revoke", key.id)
    await call("keys.create", name="app")

    hook = await call("webhooks.create", endpoint=endpoint.url, events=["email.sent"])
    change = {"endpoint": endpoint.url, "events": ["email.failed"], "status": "disabled"}
    await call("webhooks.update", hook.id, **change, webhook_id=hook.id)
    await call("webhooks.get", hook.id, noting={"loose": ["signing_secret"]})
    await call("webhooks.list", **PAGING, noting={"loose": ["signing_secret"]})
    await call("webhooks.health", hook.id)
    await call("webhooks.rotate_secret", hook.id)
    await call("webhooks.delete", hook.id)

    record = {"loose": ["dns_value"]}
    await call(
        "dkim.create", "example.com", selector="a", private_key=None, replace=True, noting=record
    )
    await call("dkim.list", noting=record)
    await call("dkim.delete", "example.com")
    await call("backups.create", tmp_path / "backup", keys=False)
    call.check()


async def test_the_errors_are_raised_where_they_were(mail, start, smtp):
    with pytest.raises(mailsvc.InvalidRequestError, match=r"^to: ") as raised:
        await mail.send(**HELLO | {"to": "ada"})
    assert raised.value.message == str(raised.value)
    for wrong in ({"colour": 1}, {"priority": "odd"}, {"subject": 7}, SENDERS[0] | SENDERS[1]):
        with pytest.raises(mailsvc.InvalidRequestError):
            await mail.send(**HELLO | wrong)
    with pytest.raises(mailsvc.NotFoundError):
        await mail.emails.get("none")
    with pytest.raises(mailsvc.ConflictError):
        await mail.emails.cancel((await mail.send_inline(**HELLO)).id)
    smtp.on("rcpt", "550 5.7.1 Not from you")
    with pytest.raises(mailsvc.DeliveryError) as raised:
        await mail.send_inline(**HELLO)
    assert (await mail.emails.get(raised.value.id)).status == mailsvc.Status.FAILED == "failed"
    with pytest.raises(mailsvc.UnavailableError):
        await (await start(smtp_url=None)).send(**HELLO)
    with pytest.raises(mailsvc.ConfigError):
        MailService(retries="many")


async def test_a_service_starts_paused_and_without_a_worker(settings):
    mail = MailService(**settings, config=None, worker=False, paused=True)
    await mail.start()
    try:
        assert (await mail.queue.state()).paused == ["high", "normal", "bulk"]
    finally:
        await mail.stop()


def test_the_blocking_service_and_the_outbox(mailsvc_outbox):
    with BlockingMailService() as mailer:
        sent = mailer.send(**EMAIL, **SENDERS[0], idempotency_key="a")
        assert mailer.send_inline(**EMAIL, **SENDERS[1], idempotency_key="b").status == "sent"
        assert mailer.send_batch([HELLO | SENDERS[0]], permissive=True, idempotency_key="c").data
        assert mailer.notify(**NOTICE, idempotency_key="d").id
        assert mailer.call(lambda service: service.emails.get(sent.id)).status == "sent"
        assert mailer.call(lambda service: service.settings.get())["retries"].value == 300
        caught, *_ = mailsvc_outbox.wait(count=3, timeout=30)

    assert isinstance(mailsvc_outbox, Outbox)
    assert isinstance(caught, CaughtMail)
    assert mailsvc_outbox.smtp_url.startswith("smtp://127.0.0.1:")
    assert mailsvc_outbox.messages[0] == caught
    assert caught.sender == "a@example.com"
    assert caught.recipients == ["ada@example.com", "bo@example.com", "cy@example.com"]
    assert (caught.subject, caught.text.strip(), caught.html.strip()) == (
        "Hello",
        "Hi",
        EMAIL["html"],
    )
    assert caught.message["X-Order"] == "7"
    assert b"X-Order: 7" in caught.raw


async def test_a_provider_plug_in_is_given_what_it_was(start, install, request):
    pins, closed = Pins(request), []

    class Recorder(Provider):
        def __init__(self, setup):
            self.setup = setup

        async def send(self, mail):
            setup = self.setup
            pins.note("setup", plain([setup.name, setup.settings, setup.connections]))
            pins.note("setup.clock.now()", setup.clock.now())
            pins.note("outgoing", plain(mail))
            await setup.save_secret("login.token", "rotated")
            mail.check_lease()
            mail.handing_over()
            refusal = Result("No", Fault.NO_SUCH_MAILBOX, Stage.RECIPIENT, "Ask them.", None)
            return mail.for_all(Result("Taken")) | {"bo@example.com": refusal}

        async def close(self):
            closed.append(True)

    kind = ProviderKind(
        title="Recorder",
        description="Keeps notes.",
        settings=(
            Setting("url", "URL", required=True, directs_secrets=True, help="Where it is."),
            Setting("login.token", "Token", secret=True),
            Setting("mode", "Mode", choices=("a", "b"), default="a"),
            Setting("wait", "Wait", type="duration"),
            Setting("tries", "Tries", type="integer"),
            Setting("loud", "Loud", type="boolean", default=False),
        ),
        create=Recorder,
        derive=lambda settings: {"tries": 3},
        connections=2,
        rate="100/s",
        delivers=True,
    )
    install("mailsvc.providers", "recorder", kind)
    mail = await start(smtp_url=None)
    fields = {"kind": "recorder", "url": "here", "login": {"token": "first"}, "wait": "30s"}
    pins.note("saved", await mail.providers.put("mine", fields))
    sent = await mail.send(**EMAIL | {"providers": None})
    pins.note("recipients", plain((await reaches(mail, sent.id, "sent", "failed")).recipients))
    await mail.stop()
    assert closed
    pins.check()


def test_the_conformance_kit_builds_and_reads_a_message():
    mail = outgoing("ada@example.com", "bo@example.com", subject="Hi", text="Hello\n")
    arrival = Arrival.from_bytes(mail.recipients, mail.data)
    assert list(arrival.recipients) == ["ada@example.com", "bo@example.com"]
    assert (arrival.subject, arrival.text, arrival.attachments) == ("Hi", "Hello\n", {})


async def test_a_channel_plug_in_is_given_what_it_was(start, install, request, endpoint):
    pins, closed = Pins(request), []

    class Pager(RemoteChannel):
        def why_not_set_up(self, topic):
            return "No pages for tips." if topic.name == "tips" else None

        async def check_address(self, address, field):
            check_url(address, field, self.context.client.allow)

        async def send(self, message, address):
            pins.note("message", plain(message), loose=["id"])
            pins.note("environ", self.context.environ["PAGER_TONE"])
            reply = await self.context.client.post(address, b'{"text": "Hi"}', {"X-Tone": "low"})
            pins.note("reply", plain(reply))
            return Reply(Outcome.DELIVERED, "Paged")

        async def close(self):
            closed.append(True)

    install("mailsvc.channels", "pager", Pager)
    mail = await start(environ={"PAGER_TONE": "low"})
    with pytest.raises(mailsvc.InvalidRequestError, match="addresses"):
        await mail.recipients.put("ada", addresses={"pager": ["nowhere"]})
    await mail.recipients.put("ada", addresses={"pager": [endpoint.url]})
    for topic in ("news", "tips"):
        notified = await mail.notify(**NOTICE | {"topic": topic, "channels": ["pager"]})
        await drained(mail)
        [delivery] = (await mail.notifications.deliveries(notified.id)).data
        pins.note(topic, plain(delivery.status))
    await mail.stop()

    [page] = endpoint.requests
    assert (page.json(), page.headers["x-tone"]) == ({"text": "Hi"}, "low")
    assert closed
    with pytest.raises(mailsvc.InvalidRequestError, match=r"^url: "):
        check_url(endpoint.url, "url", ())
    pins.check()
