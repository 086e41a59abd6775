"""What a release stored opens whole in this one, and the work that it left waiting gets done.

The samples in `stored/` were written by the releases themselves; see `stored/make.py`. They are
never edited: when a test here fails, the code or a migration must change.
"""

import asyncio
import json
import re
import signal
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import dkim
import pytest
from standardwebhooks import Webhook

from mailsvc.model.clock import Clock
from mailsvc.store import schema
from mailsvc.store.database import Database
from tests.released.stored import scenario
from tests.released.stored.scenario import BOOT, BUSY, CROWD, FILE, RELAYED, Scenario
from tests.support import samples
from tests.support.mail import sql
from tests.support.routing import at, move_to, text_of

pytestmark = pytest.mark.both_databases
RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("stored/*/sqlite.sql"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def held(release, dialect):
    """What the release's users hold, and what it answered them."""
    return json.loads((release / f"{dialect}.json").read_text())


@pytest.fixture
def outside(monkeypatch):
    with scenario.stand_ins(monkeypatch) as servers:
        yield servers


@pytest.fixture
def sample_url(release, dialect, request, tmp_path):
    if dialect == "sqlite":
        url = f"sqlite:///{tmp_path}/released.db"
    else:
        url = request.getfixturevalue("postgres_server").new_database()
    samples.load(release / f"{dialect}.sql", url)
    return url


@pytest.fixture
def open_sample(outside, sample_url, held, start):
    outside.tokens.refresh_token = held["refresh_token"]
    return lambda **changes: start(**BOOT | {"database_url": sample_url} | changes)


def as_far_as(old, new):
    """`new`, less the fields that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_a_sample_has_rows_in_every_table(release, dialect):
    dump = (release / f"{dialect}.sql").read_text("utf-8")
    tables = re.findall(r'^CREATE TABLE "?(?:public\.)?(mailsvc_\w+)', dump, re.M)
    filled = re.findall(r'^INSERT INTO "(\w+)"|^COPY public\.(\w+) .*\n(?!\\\.)', dump, re.M)
    assert len(tables) >= 31
    assert set(tables) <= {"".join(names) for names in filled}


async def test_every_record_reads_as_the_release_showed_it(open_sample, held, client_for):
    mail = await open_sample(worker=False)
    api = client_for(mail)
    for path, old in held["reads"].items():
        assert as_far_as(old, (await api.get(path)).json()) == old, path
    sent = held["emails"]["Sent"]
    assert (await api.get(f"/emails/{sent}/raw")).text == held["source"]
    assert (await mail.emails.attachment(sent, 0)).content == FILE
    assert (await mail.templates.render("hello", {"name": "Ada"})).subject == "Hello Ada"
    assert [key.dns_value for key in mail.dkim.list()] == [held["dkim"]]
    counted = re.findall(r"^mailsvc_emails_total.*", (await api.get("/metrics")).text, re.M)
    assert set(counted) >= set(held["counted"])


async def test_keys_and_idempotent_requests_still_work(open_sample, held, client_for):
    mail = await open_sample(worker=False)
    admins = ("full_access", "rotated")
    for name, token in held["keys"].items():
        api = client_for(mail, token)
        assert (await api.get(f"/emails/{held['emails']['Sent']}")).status_code == 200, name
        assert (await api.patch("/settings", json={})).is_success == (name in admins)

    before = await mail.queue.state()
    for repeat in held["repeats"]:
        api = client_for(mail, repeat["key"]) if repeat["key"] else client_for(mail)
        reply = await api.post(repeat["path"], json=repeat["body"], headers=repeat["headers"])
        # The status may have moved on since the first answer.
        first = {name: value for name, value in repeat["answer"].items() if name != "status"}
        assert as_far_as(first, reply.json()) == first
    assert (await mail.queue.state()).queue.total_pending == before.queue.total_pending
    other = {"to": "bo@example.com", "subject": "Another", "text": "Hi"}
    reply = await client_for(mail).post(
        "/emails", json=other, headers={"Idempotency-Key": "queued"}
    )
    assert reply.status_code == 409


async def test_links_in_mail_that_was_sent_still_work(open_sample, held, client_for):
    mail = await open_sample(worker=False)
    browser = client_for(mail, None)
    assert held["links"]
    for link in held["links"]:
        assert "Comments" in (await browser.get(link)).raise_for_status().text
    await browser.post(held["unsubscribe"], data={"List-Unsubscribe": "One-Click"})
    api = client_for(mail)
    [stopped] = (await api.get("/recipients/ada/unsubscribes")).json()["data"]
    assert (stopped["topic"], stopped["channel"]) == ("comments", "email")


async def test_a_browser_signs_in_again_and_a_printed_link_works(open_sample, held, client_for):
    mail, console = await open_sample(worker=False), held["console"]

    def browser_with(name):
        browser = client_for(mail, None)
        browser.cookies.update(console[name]["cookies"])
        return browser

    assert "That link has expired" in (await browser_with("notice").get("/admin/sign-in")).text
    linked = await client_for(mail, None).get(console["link"])
    assert linked.headers["location"] == "/admin/emails"
    # The release kept its sessions in the cookie. They are now on the server, so it names none.
    asked = await browser_with("session").get("/admin/emails")
    assert asked.headers["location"].startswith("/admin/sign-in")
    browser = client_for(mail, None)
    asked = await browser.get(asked.headers["location"])
    token = re.search(r'name="_csrf_token" value="(.*?)"', asked.text)[1]
    await browser.post(asked.url, data={"_csrf_token": token, "key": held["keys"]["read_only"]})
    assert (await browser.get("/admin/emails")).status_code == 200


async def test_all_waiting_work_is_done_once(open_sample, held, outside, client_for):
    mail = await open_sample()
    assert (await mail.queue.state()).paused
    api = client_for(mail)
    (await api.patch("/providers/broken", json={"password": scenario.LOGIN[1]})).raise_for_status()
    await mail.queue.resume()
    # By now the release's leases have run out.
    await move_to(mail, at("2027-01-15T08:02"))
    await move_to(mail, at("2027-01-15T08:09"))
    early = {message.parsed["Subject"] for message in outside.smtp.messages}
    assert "Queued" in early
    assert not early & {"Scheduled", "Deferred", "Forgotten"}
    assert not any("dee@example.com" in message.recipients for message in outside.smtp.messages)
    assert (await mail.queue.replay(ids=[held["emails"]["Dead"]])).replayed == 1

    await move_to(mail, at("2027-01-15T09:00"))
    await move_to(mail, at("2027-01-15T11:00"))
    queue = (await mail.queue.state()).queue
    assert (queue.total_pending, queue.total_processing, queue.total_failed) == (0, 0, 0)

    check_mail(outside, held)
    check_posts(outside, held)
    for id in ("ivy", *CROWD):
        assert len((await mail.inbox.list(id)).data) == 1, id
    assert (await api.get(f"/emails/{held['emails']['Forgotten']}")).status_code == 404
    assert "eve@" not in (await api.get(f"/emails/{held['emails']['Shared']}")).text


def check_mail(outside, held):
    [digest] = [m for m in outside.smtp.messages if m.recipients == ["dee@example.com"]]
    assert re.findall("Folded (one|two)", text_of(digest)) == ["one", "two"]
    others = [message for message in outside.smtp.messages if message is not digest]
    to_ada = ["Queued", "Scheduled", "Sensitive", "Templated", "News", "Relayed", "Bare", "Dead"]
    to_ada += ["Batch", "Permissive batch", "Unrouted", "Shared", "In flight"]
    to_ada += [f"Limited {number}" for number in range(5)]
    expected = [(subject, "ada") for subject in to_ada]
    expected += [("Retrying", "grey"), ("Gated", "grey"), ("Deferred", "owl")]
    arrived = [(m.parsed["Subject"], to.split("@")[0]) for m in others for to in m.recipients]
    assert sorted(arrived) == sorted(expected)
    assert [message.parsed["Subject"] for message in outside.office.messages] == ["Office"]

    by_subject = {message.parsed["Subject"]: message for message in others}
    for subject in ("Queued", "Sensitive"):
        [file] = by_subject[subject].parsed.iter_attachments()
        assert (file.get_filename(), file.get_content()) == ("März.bin", FILE)
    assert text_of(by_subject["Sensitive"]).strip() == "Code 4711"
    assert text_of(by_subject["Templated"]).strip() == "Hola"
    assert by_subject["Relayed"].data.endswith(RELAYED)
    assert by_subject["Relayed"].sender == ""
    assert dkim.verify(by_subject["Queued"].data, dnsfunc=lambda *_, **__: held["dkim"].encode())


def check_posts(outside, held):
    posts = [*outside.up.requests, *outside.down.requests, *outside.slow.requests]
    # Nothing goes again to the chat address that was reached.
    counts = {"/events": 2, "/dee": 1, "/hal": 1, "/missed": 1, "/sam": len(BUSY)}
    assert Counter(post.path for post in posts) == counts

    def bodies(path):
        return [post.json() for post in posts if post.path == path]

    events = {body["type"]: body["data"] for body in bodies("/events")}
    assert events["email.failed"]["email_id"] == held["emails"]["Dead"]
    assert events["email.bounced"]["to"] == ["gone@example.com"]
    assert events["email.bounced"]["bounce"]["type"] == "Permanent"
    assert sorted(body["data"]["title"] for body in bodies("/sam")) == BUSY
    assert bodies("/dee")[0]["data"]["total"] == 2
    secrets = {"/events": held["webhook"]["signing_secret"], "/hal": held["channel_secret"]}
    for post in posts:
        if secret := secrets.get(post.path):
            sent_at = datetime.fromtimestamp(int(post.headers["webhook-timestamp"]), UTC)
            signature = Webhook(secret).sign(
                post.headers["webhook-id"], sent_at, post.body.decode()
            )
            assert post.headers["webhook-signature"] == signature


async def job_shapes(mail):
    """Each job's kind and lane, and each field of its payload with that field's type."""
    shapes = set()
    query = "SELECT kind, lane, payload FROM mailsvc_jobs WHERE status <> 'processed'"
    for kind, lane, payload in await sql(mail, query):
        lane = re.sub(r"^[0-9a-f-]{36}$", "ID", lane)
        shapes |= {(kind, lane, name, type(v).__name__) for name, v in json.loads(payload).items()}
    return shapes


@pytest.mark.only_on("sqlite")
async def test_new_jobs_keep_the_released_kinds_lanes_and_fields(
    open_sample, start, client_for, outside, monkeypatch
):
    """During a rolling upgrade, the release's workers take jobs that this code wrote."""
    released = await job_shapes(await open_sample(worker=False))
    assert {kind for kind, *_ in released} >= {
        *("email.send", "webhook.event", "erasure.finish", "notification.route"),
        *(f"notification.{channel}" for channel in ("email", "inbox", "webhook", "chat")),
    }
    outside.tokens.refresh_token = scenario.FIRST_REFRESH_TOKEN
    mail = await start(**BOOT)
    await Scenario(mail, client_for, outside, monkeypatch).run()
    assert released - await job_shapes(mail) == set()


KILLED_WHILE_MIGRATING = """
import asyncio, os, signal, sys
from sqlalchemy import Engine, event
from mailsvc.model.clock import Clock
from mailsvc.store.database import Database

@event.listens_for(Engine, "after_cursor_execute")
def kill(conn, cursor, statement, *_):
    if "CREATE TABLE mailsvc_tenants" in statement:
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(Database(sys.argv[1], Clock()).open())
"""


async def test_a_migration_that_is_killed_half_way_has_changed_nothing(
    sample_url, open_sample, held, client_for
):
    command = (sys.executable, "-c", KILLED_WHILE_MIGRATING, sample_url)
    process = await asyncio.create_subprocess_exec(*command)
    assert await process.wait() == -signal.SIGKILL
    database, found = Database(sample_url, Clock()), []
    await database.open(lambda conn: found.append(schema.current_revision(conn)))
    await database.close()
    assert found == ["0008"]
    api = client_for(await open_sample(worker=False))
    for path, old in held["reads"].items():
        assert as_far_as(old, (await api.get(path)).json()) == old, path
