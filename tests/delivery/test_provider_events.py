"""Events that providers post: the URL, matching, waiting, and what an event changes."""

import itertools
import logging
from functools import partial

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mailsvc import ConflictError, UnavailableError
from mailsvc.delivery.feedback.events import BODY_BYTES
from mailsvc.mime.bounces.reports import read_report
from mailsvc.model.clock import DAY, HOUR, Clock, to_datetime
from tests.delivery.test_feedback import report, suppressed
from tests.support.endpoint import Endpoint
from tests.support.mail import HELLO, count_rows, database_away, drained, hello
from tests.support.smtp import DROP, Hold, SmtpServer
from tests.support.vendor_events import ADA, SETTINGS, Fetcher, payload, sign, sns
from tests.support.waiting import at_rest, eventually, reaches

BO = "bo@example.com"
PUBLIC_URL = "https://mail.example.com"
one_database = pytest.mark.only_on("sqlite")


@pytest.fixture
def smtp():
    with SmtpServer(login=("user", "password")) as server:
        yield server


@pytest.fixture
def settings(settings):
    return settings | {"smtp_url": None, "public_url": PUBLIC_URL}


class Vendor:
    """A provider of one of the SMTP presets, and its vendor's side of the events URL."""

    def __init__(self, mail, client, kind, name):
        self.mail, self.client, self.kind, self.name = mail, client, kind, name

    async def path(self):
        return (await self.mail.provider_events.url(self.name)).url.removeprefix(PUBLIC_URL)

    async def post(self, post):
        return await self.client.post(await self.path(), content=post.body, headers=post.headers)

    async def says(self, type, to=ADA, **ids):
        event = payload(self.kind, type, to, **ids)
        reply = await self.post(sign(self.kind, event, self.mail.clock.now()))
        assert (reply.status_code, reply.json()) == (200, {"received": 1})


@pytest.fixture
def add(mail, smtp, client_for):
    mail.provider_events.fetch = Fetcher()

    async def add(kind, name=None, server=smtp, **settings):
        await mail.providers.put(
            name or kind, server.fields(kind=kind, **SETTINGS[kind] | settings)
        )
        return Vendor(mail, client_for(mail, None), kind, name or kind)

    return add


async def timeline(mail, id):
    return [(event.type, event.address) for event in (await mail.emails.get(id)).events]


async def statuses(mail, id):
    record = await mail.emails.get(id)
    return record.status, record.last_event, [each.status for each in record.recipients]


async def unmatched(mail):
    families = text_string_to_metric_families((await mail.metrics.exposition()).decode())
    [family] = (each for each in families if each.name == "mailsvc_events_unmatched")
    return {sample.labels["provider"]: sample.value for sample in family.samples if sample.value}


async def test_each_vendors_events_find_their_email_by_any_id_and_apply_once(mail, add, smtp):
    for kind in SETTINGS:
        vendor = await add(kind)
        for way in ("ours", "theirs", "header")[: 2 if kind == "postmark" else 3]:
            to = f"{kind}-{way}@example.com"
            smtp.on("dot", f"250 Ok: queued as {kind}-{way}-1", times=1)
            sent = await mail.emails.get((await mail.send_inline(**hello(to=to))).id)
            ids = {"ours": sent.id, "theirs": f"{kind}-{way}-1", "header": sent.message_id}
            for _ in range(2):
                await vendor.says("bounced", to.upper(), **{way: ids[way]})
            assert await timeline(mail, sent.id) == [("bounced", to)], (kind, way)
            assert (await mail.suppressions.get(to)).source_id == sent.id
        await mail.providers.update(kind, enabled=False)
    assert await count_rows(mail, "waiting_reports") == 0


@one_database
async def test_the_order_of_events_does_not_matter(mail, add):
    vendor = await add("postmark")
    for number, order in enumerate(itertools.permutations(["delivered", "delayed", "bounced"])):
        to = f"{number}@example.com"
        id = (await mail.send_inline(**hello(to=to, cc=BO))).id
        for type in order:
            await vendor.says(type, to, ours=id)
        assert await statuses(mail, id) == ("sent", "bounced", ["bounced", "sent"])


async def test_a_batch_is_applied_whole_whatever_else_is_in_it(mail, add):
    vendor = await add("sendgrid")
    id = (await mail.send_inline(**hello(cc=BO))).id
    delays = [payload("sendgrid", "delayed", BO, words=f"451 {n}", ours=id) for n in range(120)]
    batch = [None, {"event": "open"}, payload("sendgrid", "bounced", ours="no-such-email"), *delays]
    batch += [payload("sendgrid", type, ours=id) for type in ("delivered", "complained") * 2]
    assert (await vendor.post(sign("sendgrid", batch))).json() == {"received": 125}
    assert await statuses(mail, id) == ("sent", "complained", ["complained", "sent"])
    assert await timeline(mail, id) == [
        *[("delayed", BO)] * 20,
        ("delivered", ADA),
        ("complained", ADA),
    ]
    assert await unmatched(mail) == {"sendgrid": 1}


async def test_an_event_touches_only_mail_that_its_own_provider_took(mail, add, smtp):
    with SmtpServer(login=smtp.login) as down:
        down.on("mail", "421 4.3.2 Shutting down")
        first, second = await add("postmark", "first", down), await add("postmark", order=1)
        smtp.on("dot", "250 Ok: queued as same-id")
        ada, bo = [(await mail.send_inline(**hello(to=to))).id for to in (ADA, BO)]
    await first.says("bounced", ours=ada)
    await first.says("bounced", theirs="same-id")
    await second.says("bounced", "stranger@example.com", ours=ada)
    assert (await timeline(mail, ada), await suppressed(mail)) == ([], [])
    await second.says("delivered", theirs="same-id")
    assert (await timeline(mail, ada), await timeline(mail, bo)) == ([("delivered", ADA)], [])


async def test_an_early_event_waits_for_its_attempt_to_be_recorded(mail, add, smtp, clock):
    vendor = await add("ses")
    smtp.on("dot", hold := Hold())
    id = (await mail.send(**hello(cc=BO))).id
    await eventually(hold.reached.is_set)
    for _ in range(2):
        await vendor.says("bounced", theirs="0100aa-1-000000")
        await vendor.says("delivered", BO, ours=id)
    assert (await timeline(mail, id), await count_rows(mail, "waiting_reports")) == ([], 2)
    hold.release("250 Ok 0100aa-1-000000")
    await reaches(mail, id, "sent")
    await drained(mail, advancing=clock)
    assert await statuses(mail, id) == ("sent", "bounced", ["bounced", "delivered"])
    assert (await count_rows(mail, "waiting_reports"), await unmatched(mail)) == (0, {})


async def test_an_event_that_never_matches_is_counted_and_dropped_after_a_day(mail, add, clock):
    vendor, began = await add("postmark"), clock.now()
    for id in "abc":
        await vendor.says("bounced", theirs=id)
    clock.advance(DAY - HOUR)
    await at_rest(mail)
    assert (await count_rows(mail, "waiting_reports"), await unmatched(mail)) == (3, {})
    assert (await mail.queue.state()).queue.total_pending == 1
    clock.set(began + DAY)
    await drained(mail)
    assert (await count_rows(mail, "waiting_reports"), await suppressed(mail)) == (0, [])
    assert await unmatched(mail) == {"postmark": 3}


async def test_a_mailed_bounce_finds_the_id_that_ses_put_in_place_of_ours(mail, add, smtp, clock):
    await add("ses")
    smtp.on("dot", hold := Hold())
    id = (await mail.send(**hello(cc=BO))).id
    await eventually(hold.reached.is_set)
    early = read_report(report("<0100aa-1-000000@eu-west-1.amazonses.com>", address=BO))
    assert await mail.core.database.write(mail.feedback.apply_bounce, early) == []
    hold.release("250 Ok 0100aa-1-000000")
    await reaches(mail, id, "sent")
    for domain, matched in (("example.net", False), ("email.amazonses.com", True)):
        bounce = report(f"<0100aa-1-000000@{domain}>")
        assert (await mail.feedback.read_bounce(bounce)).matched == matched
    await drained(mail, advancing=clock)
    assert await statuses(mail, id) == ("sent", "bounced", ["bounced", "bounced"])


@one_database
async def test_an_sns_notification_sent_to_bounces_points_to_the_events_url(api):
    for path in ("/bounces", "/bounces/preview"):
        reply = await api.post(path, content=sns(payload("ses", "bounced")).body)
        assert (reply.status_code, "events-url" in reply.json()["message"]) == (422, True)


@pytest.mark.parametrize("source", ["event", "caller", "mail"])
async def test_word_of_delivery_cancels_the_repeat_for_that_recipient_alone(
    mail, add, smtp, clock, source
):
    vendor = await add("postmark")
    smtp.on("dot", DROP, times=2)
    ids = [(await mail.send(**message)).id for message in (HELLO, hello(cc=BO))]
    for id in ids:
        await eventually(partial(has_attempt, mail, id, "unconfirmed"))
        if source == "event":
            await vendor.says("delivered", ours=id)
        elif source == "caller":
            await mail.feedback.record(id, type="delivered", address=ADA)
        else:
            message_id = (await mail.emails.get(id)).message_id
            await mail.feedback.read_bounce(report(message_id, "delivered", "2.0.0"))
    assert await statuses(mail, ids[0]) == ("sent", "delivered", ["delivered"])
    before = len(smtp.messages)
    await drained(mail, advancing=clock)
    assert [message.recipients for message in smtp.messages[before:]] == [[BO]]
    assert await statuses(mail, ids[1]) == ("sent", "delivered", ["delivered", "sent"])


async def has_attempt(mail, id, outcome):
    return outcome in [attempt.outcome for attempt in (await mail.emails.get(id)).attempts]


async def test_word_that_came_while_the_reply_was_awaited_cancels_the_repeat(mail, add, smtp):
    vendor = await add("postmark")
    smtp.on("dot", hold := Hold(), times=1)
    id = (await mail.send(**HELLO)).id
    await eventually(hold.reached.is_set)
    await vendor.says("delivered", ours=id)
    hold.release(DROP)
    await eventually(lambda: has_attempt(mail, id, "unconfirmed"))
    # The repeat is now due, and the job for waiting events is not.
    await mail.queue.process()
    record = await reaches(mail, id, "sent")
    assert (record.attempt_count, record.last_event) == (1, "delivered")


async def test_word_of_delivery_ends_a_dead_letter_that_was_only_unconfirmed(mail, add, smtp):
    vendor = await add("postmark")
    await mail.settings.update(retries=0)
    ids = []
    for answer in (DROP, "451 4.3.0 Try later"):
        smtp.on("dot", answer, times=1)
        ids.append((await reaches(mail, (await mail.send(**HELLO)).id, "failed")).id)
        await mail.feedback.record(ids[-1], type="delivered")
    await vendor.says("delivered", ours=ids[1])
    assert await statuses(mail, ids[0]) == ("sent", "delivered", ["delivered"])
    assert await statuses(mail, ids[1]) == ("failed", "failed", ["failed"])
    assert (await mail.queue.state()).queue.total_failed == 1


@one_database
async def test_resend_suppresses_nobody_when_it_may_only_repeat_the_to_header(mail, add):
    vendor = await add("resend")
    id = (await mail.send_inline(**hello(cc=BO))).id
    await vendor.says("bounced", ours=id)
    unclear = payload("resend", "complained", ours=id)
    unclear["data"]["to"].append(BO)
    await vendor.post(sign("resend", unclear))
    assert await timeline(mail, id) == [("bounced", ADA), ("complained", None)]
    assert await suppressed(mail) == []
    await vendor.says("bounced", BO, ours=id)
    await vendor.says("bounced", ours=id, words=f"550 5.1.1 <{ADA}>: no such user")
    assert sorted(await suppressed(mail)) == [(ADA, "bounce"), (BO, "bounce")]


@one_database
async def test_events_reach_deliveries_webhooks_and_the_scope_of_a_suppression(
    start, smtp, client_for
):
    mail = await start(webhook_allow="127.0.0.1/32", providers={"pm": smtp.fields(kind="postmark")})
    vendor = Vendor(mail, client_for(mail, None), "postmark", "pm")
    with Endpoint() as endpoint:
        await mail.webhooks.create(endpoint=endpoint.url, events=["email.bounced"])
        to = [{"id": "ada", "email": ADA}, {"id": "bo", "email": BO}]
        notified = await mail.notify(topic="news", to=to, title="Hi", channels=["email"])
        await drained(mail)
        for type, address in (("bounced", ADA), ("complained", BO)):
            [email] = (await mail.emails.list(to=address)).data
            await vendor.says(type, address, ours=email.id)
        await drained(mail)
        assert [request.json()["data"]["to"] for request in endpoint.requests] == [[ADA]]
    deliveries = (await mail.notifications.deliveries(notified.id)).data
    assert {d.recipient: d.status for d in deliveries} == {"ada": "failed", "bo": "sent"}
    assert [(await mail.suppressions.get(a)).scope for a in (ADA, BO)] == ["all", "optional"]


async def test_mailgun_may_repeat_a_token_only_with_the_same_body(mail, add, clock):
    vendor = await add("mailgun")
    id = (await mail.send_inline(**HELLO)).id
    real, forged = (
        sign("mailgun", payload("mailgun", type, ours=id), token="0nce")
        for type in ("delivered", "bounced")
    )
    seconds = str(clock.now() // 1000)
    # The same signed text, with the line between time and token moved.
    moved = forged.body.replace(b'"0nce"', b'"nce"').replace(
        seconds.encode(), f"{seconds}0".encode()
    )
    posts = (real, real, forged, forged._replace(body=moved))
    assert [(await vendor.post(post)).status_code for post in posts] == [200, 200, 401, 401]
    clock.advance(2 * DAY + 1)
    await mail.retention.run()
    assert await count_rows(mail, "event_nonces") == 0
    assert (await vendor.post(forged)).status_code == 401
    assert await timeline(mail, id) == [("delivered", ADA)]


@one_database
async def test_each_failure_has_its_status_and_shows_no_secret(mail, add, caplog, clock):
    caplog.set_level(logging.DEBUG, "mailsvc")
    vendor, plain = await add("ses"), await add("postmark", order=1)
    id, path = (await mail.send_inline(**HELLO)).id, await vendor.path()
    good, client = sns(payload("ses", "bounced", ours=id)), vendor.client
    token = path.rpartition("/")[2]

    async def unreachable(url):
        raise UnavailableError("could not connect")

    mail.provider_events.fetch, fetcher = unreachable, mail.provider_events.fetch
    replies = [await vendor.post(good)]
    mail.provider_events.fetch = fetcher
    with database_away(mail):
        replies.append(await vendor.post(good))
    replies += [
        await client.post(path + "x", content=good.body),
        await client.post(f"/providers/postmark/events/{token}", content=good.body),
        await client.post("/providers/nobody/events/é", content=good.body),
        await client.get(path),
        await client.post(path, content=good.body.replace(b"ada", b"eve")),
        await client.post(path, content=b" " * (BODY_BYTES + 1)),
        await client.post(await plain.path(), content=b"<html>"),
    ]
    assert [reply.status_code for reply in replies] == [503, 503, 404, 404, 404, 405, 401, 413, 200]
    assert await timeline(mail, id) == []
    assert [each["health"]["last_event_at"] for each in (await mail.providers.list()).data] == [
        None
    ] * 2
    await vendor.post(good)
    assert (await mail.providers.get("ses"))["health"]["last_event_at"] == to_datetime(clock.now())
    ours = [record.getMessage() for record in caplog.records if record.name == "mailsvc"]
    assert any("events were refused" in line for line in ours)
    shown = [*ours, *(reply.text for reply in replies), (await mail.metrics.exposition()).decode()]
    assert not [text for text in shown if token in text]
    assert "connection refused" not in replies[1].text


async def test_the_url_lasts_until_it_is_rotated_or_its_provider_is_deleted(mail, add, api, start):
    vendor, other_node = await add("postmark"), await start(worker=False)
    await vendor.says("delivered", ours="a")
    url = (await api.get("/providers/postmark/events-url")).json()["url"]
    await mail.providers.update("postmark", order=3)
    assert url == PUBLIC_URL + await vendor.path()
    assert (await mail.providers.get("postmark"))["health"]["last_event_at"]
    rotated = (await api.post("/providers/postmark/events-url/rotate")).json()["url"]
    await eventually(lambda: other_node.core.cache.version == mail.core.cache.version)
    assert (await other_node.provider_events.url("postmark")).url == rotated
    assert [(await api.post(each, json={})).status_code for each in (url, rotated)] == [404, 200]
    assert (await mail.audit.list()).data[0].action == "provider.events_url_rotated"
    await mail.providers.delete("postmark")
    await add("postmark")
    assert [(await api.post(each, json={})).status_code for each in (url, rotated)] == [404, 404]
    assert (await mail.providers.get("postmark"))["health"]["last_event_at"] is None


@one_database
async def test_there_is_no_url_without_a_public_url_or_for_a_kind_with_no_events(start, smtp):
    providers = {"pm": smtp.fields(kind="postmark"), "relay": smtp.fields()}
    mail = await start(public_url=None, providers=providers)
    for name, cause in (("pm", "MAILSVC_PUBLIC_URL"), ("relay", "posts no events")):
        with pytest.raises(ConflictError, match=cause):
            await mail.provider_events.rotate(name)


@one_database
async def test_a_preset_adds_a_header_only_when_asked_and_never_twice(mail, add, smtp):
    async def added(kind, headers=None, **settings):
        await add(kind, "vendor", password="password", **settings)
        id = (await mail.send_inline(**hello(headers=headers))).id
        raw = await mail.emails.raw(id)
        assert smtp.messages[-1].data.endswith(raw)
        return smtp.messages[-1].data.removesuffix(raw).decode().replace(id, "ID").splitlines()

    assert [await added(kind) for kind in SETTINGS] == [[]] * 5
    assert await added("postmark", id_header=True) == ["X-PM-Metadata-mailsvc_id: ID"]
    tag = "X-SES-MESSAGE-TAGS: mailsvc_id=ID"
    assert await added("ses", configuration_set="a") == ["X-SES-CONFIGURATION-SET: a", tag]
    assert await added("ses", {"x-ses-configuration-set": "b"}, configuration_set="a") == [tag]


async def test_erasure_and_retention_cover_events_that_are_waiting(start, smtp, client_for, clock):
    mail = await start(worker=False, providers={"pm": smtp.fields(kind="postmark")})
    vendor = Vendor(mail, client_for(mail, None), "postmark", "pm")
    for to in ("ADA@example.com", "nada@example.com"):
        await vendor.says("bounced", to, theirs="a")
    await mail.erasures.erase(address=ADA)
    assert await count_rows(mail, "waiting_reports") == 1
    clock.advance(31 * DAY)
    assert (await mail.retention.run()).waiting_reports == 1
    assert await unmatched(mail) == {"pm": 1}


@one_database
async def test_no_event_is_lost_when_the_process_is_killed_before_its_effect(
    launch, start, smtp, clock
):
    smtp.on("dot", hold := Hold())
    server = await launch("serve")
    async with server.client() as api:
        await api.put("/providers/pm", json=smtp.fields(kind="postmark"))
        path = (await api.get("/providers/pm/events-url")).json()["url"].removeprefix(PUBLIC_URL)
        id = (await api.post("/emails", json=HELLO)).json()["id"]
        await eventually(hold.reached.is_set)
        for type in ("delivered", "complained"):
            assert (await api.post(path, json=payload("postmark", type, ours=id))).is_success
        assert (await api.get(f"/emails/{id}")).json()["events"] == []
    server.kill()
    assert path.rpartition("/")[2] not in server.output
    clock.set(Clock().now() + 2 * DAY)
    mail = await start()
    await drained(mail, advancing=clock)
    assert await statuses(mail, id) == ("sent", "complained", ["complained"])
    assert (await mail.emails.get(id)).attempt_count == 1
    assert await suppressed(mail) == [(ADA, "complaint")]
