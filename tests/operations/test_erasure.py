"""Erasing an address leaves no trace of it in any table, and others keep their mail."""

import asyncio
import json
import re

import pytest
from sqlalchemy import select

from mailsvc.model.clock import DAY, MINUTE, to_datetime
from mailsvc.model.errors import NotFoundError
from mailsvc.operations.erasure import erase as erasure
from mailsvc.operations.erasure.mentions import Mentions
from mailsvc.store import schema
from tests.support.endpoint import Endpoint
from tests.support.mail import count_rows, drained, finished, hello, send_many, sql
from tests.support.routing import add, delivery, move_to, notify, subjects
from tests.support.smtp import Hold
from tests.support.waiting import eventually, reaches

ADA, BO = "ada@example.com", "bo@example.com"
BOTH = [f"Lovelace <{ADA}>", BO]


async def tables_holding(mail, *words):
    def search(conn):
        dumps = {
            name.removeprefix("mailsvc_"): repr([list(r) for r in conn.execute(select(table))])
            for name, table in schema.metadata().tables.items()
        }
        # A Message-ID is a random id and a domain, which can end in `ada@example.com`.
        dumps = {name: re.sub(r"<[0-9a-f-]{36}@", "", dump) for name, dump in dumps.items()}
        return {name for name, dump in dumps.items() for w in words if w.lower() in dump.lower()}

    return await mail.core.database.read(search)


def refusing_ada(reply):
    return lambda to: f"{reply} <{to}> refused" if to.lower() == ADA else None


async def publish_bare(mail, **request):
    await sql(
        mail, "INSERT INTO mailsvc_jobs (payload) VALUES (:p)", p=json.dumps(hello(**request))
    )


@pytest.mark.both_databases
async def test_nothing_is_left_of_mail_that_was_theirs_alone(mail, api, smtp, clock, monkeypatch):
    monkeypatch.setattr(erasure, "_BATCH", 2)
    file = [{"filename": "scan.txt", "content": "ZGlhZ25vc2lz"}]
    await send_many(mail, 3, to=BOTH[0], text="private", attachments=file, session_id=ADA)
    [other] = await send_many(mail, 1, to=f"n{ADA}")
    await drained(mail)
    smtp.on("rcpt", refusing_ada("550 5.7.1"))
    await mail.send(**hello(to="ADA@Example.com"))
    await drained(mail)
    await mail.send(**hello(scheduled_at=to_datetime(clock.now() + DAY)))

    answer = (await api.post("/erasures", json={"address": " Ada@example.com"})).json()

    assert (answer["emails_deleted"], answer["emails_unfinished"]) == (5, 0)
    assert (await mail.emails.get(other)).text == "Hi"
    assert (await drained(mail)).total_failed == 0
    await mail.erasures.erase(address=f"n{ADA}")
    assert await tables_holding(mail, ADA, "Lovelace", "private", "diagnosis") == set()
    entry = (await mail.audit.list()).data[-1]
    assert (entry.action, entry.subject) == ("erasure.requested", answer["id"])


@pytest.mark.both_databases
async def test_others_keep_their_record_of_shared_mail(mail, smtp):
    tags = [{"name": "for", "value": ADA}]
    [bounced] = await send_many(mail, 1, to=BOTH, text="private", tags=tags)
    [replied] = await send_many(mail, 1, to=BO, reply_to=ADA, subject="From Lovelace")
    await drained(mail)
    await mail.news.record(bounced, type="bounced", address=ADA, detail=f"{ADA} is full")
    await mail.news.record(bounced, type="delivered", address=BO)
    smtp.on("rcpt", refusing_ada("550 5.7.1"))
    [refused] = await send_many(mail, 1, to=BOTH)
    await drained(mail)

    assert (await mail.erasures.erase(address=ADA)).emails_redacted == 3

    assert await tables_holding(mail, ADA, "Lovelace", "private") == set()
    for id, status in ((bounced, "delivered"), (replied, "sent"), (refused, "sent")):
        record = await mail.emails.get(id)
        assert (record.to, record.status, record.erased) == ([BO], "sent", True)
        assert [(r.address, r.status) for r in record.recipients] == [(BO, status)]
        assert len(record.attempts) == 1
    assert [event.address for event in (await mail.emails.get(bounced)).events] == [BO]


async def test_waiting_shared_mail_goes_to_the_others_and_is_then_erased(mail, smtp, clock):
    later = to_datetime(clock.now() + DAY)
    [id] = await send_many(mail, 1, to=BOTH, text="private", scheduled_at=later)

    assert (await mail.erasures.erase(address=ADA)).emails_unfinished == 1

    assert await tables_holding(mail, ADA) == set()
    clock.advance(DAY)
    await reaches(mail, id, "sent")
    await drained(mail, advancing=clock, by=MINUTE)
    [message] = smtp.messages
    assert (message.recipients, message.parsed["To"]) == ([BO], BO)
    assert "private" in message.parsed.get_content()
    assert await tables_holding(mail, "private", "sealed_addresses") == set()


@pytest.mark.both_databases
@pytest.mark.parametrize("to", [[ADA], BOTH], ids=["alone", "shared"])
async def test_an_attempt_under_way_ends_and_they_are_never_tried_again(mail, smtp, clock, to):
    smtp.on("mail", hold := Hold())
    smtp.on("rcpt", refusing_ada("451 4.2.0"))
    [id] = await send_many(mail, 1, to=to, text="private")
    await eventually(hold.reached.is_set)

    assert (await mail.erasures.erase(address=ADA)).emails_unfinished == 1
    hold.release()

    await reaches(mail, id, "queued")
    assert (await drained(mail, advancing=clock)).total_failed == 0
    assert len([command for command in smtp.commands if ADA in command]) == 1
    assert [message.recipients for message in smtp.messages] == [[BO]] * (len(to) - 1)
    assert await count_rows(mail, "emails") == len(to) - 1
    assert await tables_holding(mail, ADA, "private") == set()


async def test_an_inline_sender_still_gets_its_answer(mail, smtp, clock):
    smtp.on("dot", hold := Hold())
    sending = asyncio.ensure_future(mail.send_inline(**hello()))
    await eventually(hold.reached.is_set)

    await mail.erasures.erase(address=ADA)
    hold.release()

    assert (await sending).status == "sent"
    await drained(mail, advancing=clock)
    with pytest.raises(NotFoundError):
        await mail.emails.get((await sending).id)


@pytest.mark.both_databases
async def test_bare_requests_lose_the_address_before_they_become_mail(start, smtp, clock):
    mail = await start(paused=True)
    await publish_bare(mail, to="Zoë <zoë@straße.example.com>")
    await publish_bare(mail, to=["zoë@xn--strae-oqa.example.com", BO])
    await publish_bare(mail, to="zoë@straße.example.com", priority="wrong")

    await mail.erasures.erase(address="zoë@straße.example.com")

    assert await tables_holding(mail, "stra") == set()
    await mail.queue.resume()
    await drained(mail, advancing=clock)
    assert [message.recipients for message in smtp.messages] == [[BO]]


async def test_waiting_webhook_events_forget_them(start, smtp):
    mail = await start(webhook_allow="127.0.0.1/32")
    smtp.on("rcpt", refusing_ada("550 5.7.1"))
    with Endpoint() as endpoint:
        hook = await mail.webhooks.create(endpoint=endpoint.url, events=["email.failed"])
        await mail.queue.pause("normal")
        for to in (ADA, BOTH):
            [id] = await send_many(mail, 1, to=to, priority="high")
            await reaches(mail, id, "sent", "failed")
        waiting = "SELECT payload FROM mailsvc_jobs WHERE lane = :hook"
        assert [ADA in row[0] for row in await sql(mail, waiting, hook=hook.id)] == [True, True]

        await mail.erasures.erase(address=ADA)

    assert await tables_holding(mail, ADA) == set()


@pytest.mark.both_databases
@pytest.mark.parametrize(
    "who", [{"recipient_id": "user-7"}, {"address": ADA}], ids=["id", "address"]
)
async def test_a_recipient_goes_with_their_notifications_inbox_and_mail(mail, who):
    await mail.recipients.put("user-7", email=ADA, name="Lovelace")
    await mail.recipients.put("user-8", email=BO)
    await mail.recipients.set_preferences("user-7", [{"topic": "news", "digest": "daily"}])
    await mail.notify(topic="bill", to=["user-7"], title="private")
    await mail.notify(topic="news", to=["user-7", "user-8"], title="shared")

    async def both_were_mailed():
        return len((await mail.emails.list(status="sent")).data) == 2

    await eventually(both_were_mailed)

    assert (await mail.erasures.erase(**who)).emails_deleted == 1

    assert await tables_holding(mail, ADA, "user-7", "Lovelace", "private") == set()
    assert [item.title for item in (await mail.inbox.list("user-8")).data] == ["shared"]


async def subjects_kept(mail):
    return sorted(email.subject for email in (await mail.emails.list()).data)


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("who", "bo_is_a_recipient"),
    [({"recipient_id": "user-7"}, True), ({"address": ADA}, False)],
    ids=["id", "address"],
)
async def test_an_address_given_to_them_by_mistake_keeps_its_owners_mail(
    mail, smtp, clock, who, bo_is_a_recipient
):
    await add(mail, "user-7", email=BO)
    await notify(mail, to=["user-7"], title="private, astray")
    await add(mail, "user-7", email=ADA)
    await notify(mail, to=["user-7"], title="private")
    await send_many(mail, 1, subject="private receipt")
    if bo_is_a_recipient:
        await add(mail, "bo")
    await send_many(mail, 1, to=BO, subject="Sent")
    await drained(mail)
    await send_many(mail, 1, to=BO, subject="Unsent", scheduled_at=to_datetime(clock.now() + DAY))
    await mail.suppressions.add(email=BO, reason="asked by phone")

    done = await mail.erasures.erase(**who, remove_suppression=True)

    assert (done.emails_deleted, done.recipients_deleted, done.addresses_kept) == (3, 1, [BO])
    assert await tables_holding(mail, ADA, "user-7", "private") == set()
    assert await subjects_kept(mail) == ["Sent", "Unsent"]
    assert await tables_holding(mail, "asked by phone") == {"suppressions"}
    await mail.suppressions.remove(BO)
    await move_to(mail, clock.now() + DAY)
    assert subjects(smtp)[-1] == "Unsent"


@pytest.mark.both_databases
async def test_a_shared_address_goes_only_with_the_last_who_has_it(mail, smtp, clock):
    # Ids that differ in case, or start alike, are different people.
    others = ["Ann", "anna"]
    for id in ("ann", *others):
        await add(mail, id, {"topic": "slow", "digest": "daily"}, email=ADA)
    await send_many(mail, 1, subject="Receipt")
    await notify(mail, to=["ann", *others], title="To all")
    for title in ("One", "Two"):
        await notify(mail, to=["ann", *others], topic="slow", title=title)
    smtp.on("dot", "451 4.3.0 later", times=2)
    await notify(mail, to=["ann"], title="private")
    retrying = await notify(mail, to=["Ann"], title="Retried")
    before = len(smtp.messages)

    done = await mail.erasures.erase(recipient_id="ann")

    assert (done.emails_deleted, done.addresses_kept) == (2, [ADA])
    assert await tables_holding(mail, "private") == set()
    assert await subjects_kept(mail) == ["Receipt", "Retried", "To all", "To all"]
    await move_to(mail, clock.now() + DAY)
    assert (await delivery(mail, retrying, recipient="Ann")).status == "sent"
    assert len(smtp.messages) - before == 3, "the retry, and a digest for each of the others"

    assert (await mail.erasures.erase(recipient_id="Ann")).addresses_kept == [ADA]
    assert (await mail.erasures.erase(recipient_id="anna")).addresses_kept == []
    assert await tables_holding(mail, ADA) == set()


async def test_erasing_an_address_counts_all_who_have_it(mail):
    for id in ("home", "work"):
        await add(mail, id, email=ADA)
    await notify(mail, to=["home", "work"])

    assert (await mail.erasures.erase(address=ADA)).recipients_deleted == 2
    assert await tables_holding(mail, ADA) == set()


@pytest.mark.both_databases
@pytest.mark.parametrize("who", [{"recipient_id": "ada"}, {"address": ADA}], ids=["id", "address"])
@pytest.mark.parametrize("is_deleted", [False, True], ids=["current", "deleted"])
async def test_someone_who_once_had_their_address_is_not_erased_with_them(mail, who, is_deleted):
    await add(mail, "bo", {"enabled": True}, email=ADA)
    astray = await notify(mail, to=["bo"], title="Astray")
    await add(mail, "bo")
    await notify(mail, to=["bo"], title="Bo's")
    if is_deleted:
        await mail.recipients.delete("bo")
    if "recipient_id" in who:
        await add(mail, "ada")

    done = await mail.erasures.erase(**who)

    assert done.addresses_kept == ([] if "address" in who else [ADA])
    assert await subjects_kept(mail) == (["Bo's"] if "address" in who else ["Astray", "Bo's"])
    assert (await delivery(mail, astray, recipient="bo")).status == "sent"
    assert await count_rows(mail, "preferences") == 1


@pytest.mark.both_databases
async def test_their_mail_under_way_to_a_shared_address_is_not_tried_again(mail, smtp, clock):
    for id in ("ada", "twin"):
        await add(mail, id, email=ADA)
    await notify(mail, to=["twin"], title="Twin's")
    smtp.on("mail", hold := Hold())
    smtp.on("rcpt", refusing_ada("451 4.2.0"))
    await mail.notify(topic="news", to=["ada"], title="private")
    await eventually(hold.reached.is_set)

    assert (await mail.erasures.erase(recipient_id="ada")).emails_unfinished == 1
    hold.release()

    await drained(mail, advancing=clock)
    assert len([command for command in smtp.commands if ADA in command]) == 2
    assert await subjects_kept(mail) == ["Twin's"]
    assert await tables_holding(mail, "private", "refused") == set()


async def test_a_later_holder_of_the_id_keeps_their_mail_when_a_worker_takes_over(
    mail, start, clock, monkeypatch
):
    await add(mail, "user-7", email=ADA)
    await notify(mail, to=["user-7"], title="private")
    dying = await start(worker=False)

    async def die(*_):
        raise asyncio.CancelledError

    monkeypatch.setattr(dying.erasures, "_erase_all", die)
    with pytest.raises(asyncio.CancelledError):
        await dying.erasures.erase(recipient_id="user-7")
    await add(mail, "user-7", email=BO)
    await notify(mail, to=["user-7"], title="Bo's")

    await finished(drained(mail), clock, by=MINUTE)

    assert await subjects_kept(mail) == ["Bo's"]


@pytest.mark.both_databases
async def test_webhook_events_about_others_stay_as_they_are(start, smtp):
    mail = await start(webhook_allow="127.0.0.1/32")
    smtp.on("rcpt", lambda to: f"550 5.1.1 <{to}> is unknown")
    for id in ("bo", "twin"):
        await add(mail, id, email=BO)
    with Endpoint() as endpoint:
        hook = await mail.webhooks.create(endpoint=endpoint.url, events=["email.bounced"])
        await mail.queue.pause("normal")
        for to in (ADA, f"list={ADA}"):
            [id] = await send_many(mail, 1, to=to, priority="high")
            await reaches(mail, id, "failed")
        query = "SELECT payload FROM mailsvc_jobs WHERE lane = :hook ORDER BY id"
        for count, id in enumerate(("bo", "twin"), 3):

            async def has_bounced(count=count):
                return len(await sql(mail, query, hook=hook.id)) == count

            await mail.notify(topic="news", to=[id], title="Hi", severity="critical")
            await eventually(has_bounced)
            await mail.suppressions.remove(BO)
        _, longer, _, twins = await sql(mail, query, hook=hook.id)

        await mail.erasures.erase(address=ADA)
        await mail.erasures.erase(recipient_id="bo")

        assert await sql(mail, query, hook=hook.id) == [longer, twins]


@pytest.mark.both_databases
async def test_a_request_repeated_after_an_erasure_says_whether_its_mail_went(mail, smtp, clock):
    requests = {"sent": hello(), "canceled": hello(scheduled_at=to_datetime(clock.now() + DAY))}
    await reaches(mail, (await mail.send(**requests["sent"], idempotency_key="sent")).id, "sent")
    await mail.send(**requests["canceled"], idempotency_key="canceled")

    await mail.erasures.erase(address=ADA)

    for status, request in requests.items():
        assert (await mail.send(**request, idempotency_key=status)).status == status
    assert await count_rows(mail, "emails") == 0


async def test_an_invalid_request_for_someone_else_only_loses_the_address(start):
    mail = await start(paused=True)
    await publish_bare(mail, to=BO, reply_to=ADA, priority="wrong")

    await mail.erasures.erase(address=ADA)

    assert (await tables_holding(mail, ADA), await tables_holding(mail, BO)) == (set(), {"jobs"})


@pytest.mark.parametrize(("remove", "fate", "left"), [(False, "kept", 1), (True, "removed", 0)])
async def test_the_suppression_stays_bare_unless_it_is_asked_to_go(mail, smtp, remove, fate, left):
    smtp.on("rcpt", refusing_ada("550 5.1.1"))
    [id] = await send_many(mail, 1)
    await drained(mail)

    done = await mail.erasures.erase(address=ADA, remove_suppression=remove)

    assert (done.suppression, await count_rows(mail, "suppressions")) == (fate, left)
    assert await tables_holding(mail, "refused") == set()
    assert await tables_holding(mail, id) <= {"jobs", "idempotency"}


async def test_a_worker_finishes_an_erasure_whose_process_died(mail, start, clock, monkeypatch):
    await send_many(mail, 2)
    await drained(mail)
    dying = await start(worker=False)

    async def die(*_):
        raise asyncio.CancelledError

    monkeypatch.setattr(dying.erasures, "_erase_all", die)
    with pytest.raises(asyncio.CancelledError):
        await dying.erasures.erase(address=ADA)
    clock.advance(1)
    [newer] = await send_many(mail, 1)

    await finished(drained(mail), clock, by=MINUTE)

    assert [email.id for email in (await mail.emails.list()).data] == [newer]


@pytest.mark.parametrize(
    "body", [{}, {"address": "ada"}, {"address": ""}, {"address": ADA, "recipient_id": "ada"}]
)
async def test_an_unclear_request_erases_nothing(mail, api, body):
    await send_many(mail, 1)

    reply = await api.post("/erasures", json=body)

    assert (reply.status_code, reply.json()["message"].split(":")[0]) == (422, "address")
    assert await count_rows(mail, "emails") == 1


@pytest.mark.parametrize(
    "text",
    [
        "<{}>",
        "/u?to={}",
        "<https://example.org/?to={}>",
        "'{}'",
        "to {}.",
        "{}: no",
        r"x\n{}",
        "mailto:{}",
    ],
)
def test_an_address_is_blanked_wherever_it_stands(text):
    assert Mentions([ADA]).blank(text.format("Ada@Example.com")) == text.format("[erased]")


@pytest.mark.parametrize(
    "other",
    [
        "n{}",
        "r&{}",
        "x-.{}",
        "<x={}>",
        "<a/b=?{}>",
        "x.{}",
        "o'{}",
        "x+{}",
        "{}.au",
        "{}munity",
        "{}-x.org",
    ],
)
def test_a_longer_address_is_somebody_elses(other):
    assert not Mentions([ADA]).found_in(other.format(ADA))


def test_letters_that_only_look_alike_make_another_address():
    other = "ayd\N{LATIN SMALL LETTER DOTLESS I}n@example.com"
    assert Mentions(["aydin@example.com"]).blank(other) == other
