"""Heavy requests are refused early or done off the event loop. `benchmarks/heavy.py` times them."""

import asyncio
import threading
from itertools import combinations, islice

import pytest

from mailsvc.delivery import message_builder, prepare
from mailsvc.mime.text.derive import text_from_html
from mailsvc.model import limits, sharing
from mailsvc.model.clock import SECOND
from mailsvc.router.recipients.store import RecipientStore
from mailsvc.templating import derived_text
from mailsvc.templating.render import pool
from mailsvc.web.api import bodies
from tests.support.mail import count_rows, drained, hello, statements_of
from tests.support.waiting import eventually

NOTE = {"topic": "news", "title": "Hi", "to": "ada"}
GROUPS = [f"g{number}" for number in range(1000)]
HTML = "<p>Read <a href='https://example.com/'>this</a>.</p>" * 100


@pytest.fixture
def threads_of(monkeypatch):
    """`threads_of(module, name)` gives a list of whether each call was on the event loop."""

    def watch(module, name):
        real, on_loop = getattr(module, name), []

        def watched(*args, **keywords):
            on_loop.append(threading.current_thread() is threading.main_thread())
            return real(*args, **keywords)

        monkeypatch.setattr(module, name, watched)
        return on_loop

    return watch


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/notifications", NOTE | {"data": {"a": [{}] * 300_000}}, 413, "250,000 values"),
        ("/recipients/batch", [{"id": "a", "data": {"a": [1] * 300_000}}], 413, "250,000 values"),
        ("/suppressions", {"email": "a" * 4_200_000}, 413, "at most 4 MB"),
        ("/emails", hello(providers=["a " * 3000]), 422, "providers: at most 5000"),
        (
            "/notifications",
            NOTE | {"to": [{"id": f"p{n}", "groups": GROUPS} for n in range(21)]},
            422,
            "to: the recipients' groups may number at most 20,000",
        ),
        (
            "/recipients/batch",
            [{"id": f"p{n}", "groups": GROUPS} for n in range(21)],
            422,
            "at most 20,000",
        ),
    ],
    ids=["values", "numbers", "small", "providers", "groups", "batch"],
)
async def test_too_much_is_refused_by_name(api, mail, path, body, status, words):
    reply = await api.post(path, json=body)
    assert (reply.status_code, words in reply.json()["message"]) == (status, True)
    assert await count_rows(mail, "recipients") == await count_rows(mail, "jobs") == 0


async def test_a_notification_may_bring_1000_recipients_with_the_most_data_each(api, mail):
    to = [{"id": f"p{n}", "data": {"bio": "a" * 16_000}} for n in range(1000)]
    reply = await api.post("/notifications", json=NOTE | {"to": to, "channels": ["inbox"]})
    assert (reply.status_code, await count_rows(mail, "recipients")) == (200, 1000)


async def test_bytes_as_numbers_and_text_like_json_are_not_too_many_values(api, mail, smtp):
    body = hello(text='{"a": [1, 2]}, ' * 100_000, attachments=[{"content": [7] * 400_000}])
    assert (await api.post("/emails", json=body)).status_code == 200
    await drained(mail)
    assert len(smtp.messages) == 1


async def test_a_short_body_of_many_values_is_decoded_off_the_loop(api, threads_of):
    on_loop = threads_of(bodies, "decode_json")
    for count in (10, 20_000):
        reply = await api.post("/notifications", json=NOTE | {"data": {"a": [{}] * count}})
        assert reply.status_code == 200
    assert on_loop == [True, False]


@pytest.mark.parametrize(
    "long", [{"to": "é " * 9000 + "<ada@example.com>"}, {"headers": {"X-Note": "é " * 7000}}]
)
async def test_long_headers_are_read_and_written_off_the_loop(mail, threads_of, long):
    reading, writing = threads_of(prepare, "check_headers"), threads_of(message_builder, "compose")
    for fields in ({}, long):
        await mail.send(**hello(**fields))
        await drained(mail)
    assert reading == writing == [True, False]


async def test_a_batch_is_refused_once_its_templates_have_rendered_too_much(api, mail, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", 1 << 20)
    await mail.templates.put("long", text="{{ 'word ' * 120000 }}")
    message = {"to": "ada@example.com", "template": {"id": "long"}}
    reply = await api.post("/emails/batch", json=[message] * 100)
    assert reply.json()["message"].startswith("emails[2]: template: a batch's templates may render")
    assert await count_rows(mail, "emails") == 0


async def test_signed_urgent_mail_passes_heavy_work_that_is_stuck(mail, smtp):
    await mail.dkim.put("example.com")
    release = threading.Event()
    stuck = [asyncio.create_task(sharing.off_loop(release.wait)) for _ in range(40)]
    try:
        for text in ("Short", "Long " * limits.LARGE_BYTES):
            await mail.send(**hello(text=text, priority="high"))
        await eventually(lambda: len(smtp.messages) == 2)
    finally:
        release.set()
        await asyncio.gather(*stuck)


@pytest.mark.both_databases
async def test_a_long_preview_lets_other_work_run(mail, monkeypatch):
    await mail.recipient_batches.save([{"id": f"r{number}"} for number in range(5)])
    monkeypatch.setattr(sharing, "_TURN_SECONDS", -1)
    real, order = RecipientStore._from_row, []

    def load(self, row):
        order.append("load")
        asyncio.get_running_loop().call_soon(order.append, "other")
        return real(self, row)

    monkeypatch.setattr(RecipientStore, "_from_row", load)
    await mail.notifications.preview(topic="news", title="Hi", to={"all": True})
    assert order == ["load", "other"] * 5


async def test_an_inbox_page_is_cut_short_where_data_is_too_much_to_decode(api, mail, monkeypatch):
    await mail.recipients.put("ada")
    for _ in range(5):
        await mail.notify(**NOTE, data={"a": [1] * 400}, channels=["inbox"])
    await drained(mail)
    monkeypatch.setattr(limits, "JSON_VALUES", 1000)
    path = "/recipients/ada/inbox"
    pages = [(await api.get(path)).json()]
    while pages[-1]["has_more"]:
        pages.append((await api.get(path, params={"after": pages[-1]["data"][-1]["id"]})).json())
    assert [len(page["data"]) for page in pages] == [2, 2, 1]
    back = await api.get(path, params={"before": pages[2]["data"][0]["id"]})
    assert back.json()["data"] == pages[1]["data"]


async def test_a_digest_with_too_much_data_shows_fewer_items_and_counts_all(
    mail, smtp, clock, monkeypatch
):
    await mail.recipients.put("ada", email="ada@example.com")
    await mail.templates.put("digest", subject="{{ items | length }} of {{ total }}", text="Hi")
    await mail.topics.put("news", channels=["email"], digest={"every": "10s"})
    monkeypatch.setattr(limits, "JSON_VALUES", 1000)
    for _ in range(5):
        await mail.notify(**NOTE, data={"a": [1] * 400})
    await eventually(lambda: count_rows(mail, "deliveries WHERE 5 = id"))
    clock.advance(10 * SECOND)
    await drained(mail)
    assert [email.subject for email in (await mail.emails.list()).data] == ["2 of 5"]


@pytest.mark.both_databases
async def test_many_lanes_are_not_read_for_each_send_and_all_are_served(mail, smtp, clock):
    names = [f"p{number}" for number in range(8)]
    for name in names:
        await mail.providers.put(name, host="127.0.0.1", port=smtp.port, tls="none")
    for chosen in islice(combinations(names, 4), 60):
        await mail.send(**hello(providers=list(chosen), scheduled_at="2027-01-15T08:00:10Z"))
    with statements_of(mail) as statements:
        for count in range(1, 6):
            await mail.send(**hello())
            await eventually(lambda count=count: len(smtp.messages) == count)
    assert not [each for each in statements if "WITH RECURSIVE heads" in each]
    clock.advance(10 * SECOND)
    await drained(mail)
    assert len(smtp.messages) == 65


@pytest.mark.parametrize("has_process", [True, False])
async def test_under_load_the_text_comes_from_a_render_process_if_one_starts(
    mail, monkeypatch, threads_of, has_process
):
    async def cannot_start():
        raise OSError("no more processes")

    monkeypatch.setattr(derived_text, "BUSY_CHARACTERS", -1)
    if not has_process:
        monkeypatch.setattr(pool, "_start", cannot_start)
    derived_here = threads_of(derived_text, "text_from_html")
    sent = await mail.send(to="ada@example.com", html=HTML)
    assert (await mail.emails.get(sent.id)).text == text_from_html(HTML)
    assert len(derived_here) == (not has_process)


async def test_a_suppression_is_removed_by_the_long_name_that_it_was_added_with(api, mail):
    written = "Ada " * 1000 + "<ada@example.com>"
    assert (await api.post("/suppressions", json={"email": written})).status_code == 200
    reply = await api.post("/suppressions/batch/remove", json={"emails": [written, written]})
    assert (len(reply.json()["data"]), await count_rows(mail, "suppressions")) == (1, 0)
