"""Searching for words: the same with the index as without it, and cleared with the email."""

import random

import pytest

from mailsvc.delivery.search_index import BATCH
from mailsvc.model.text import fold
from mailsvc.model.times import DAY
from tests.support.mail import drained, hello, send_many
from tests.support.waiting import eventually

FOUND = [
    "invoice märz",
    "MARZ 4711 fur",
    "voic",
    "47",
    "ü",
    "strasse",
    "Ada Lovelace <ada@example.com>",
    "SØREN",
    "soren",
    "jörg@bücher.example",
    "bücher.example",
    "ord-99",
    "請求",
    "o'neil",
    "50%",
    "счет",
]


@pytest.fixture
async def mail(start):
    return await start(worker=False)


async def subjects(mail, q, **filters):
    return [email.subject for email in (await mail.emails.list(q=q, limit=100, **filters)).data]


async def entries(mail):
    query = "SELECT text FROM mailsvc_search_entries"
    return await mail.core.database.read(lambda conn: conn.exec_driver_sql(query).scalars().all())


async def test_it_finds_what_people_type_before_and_after_indexing(mail):
    subject = "Invoice 4711 für März, Straße 請求書 O'Neil 50% Счёт"
    to = ["ada@example.com", "Søren <jörg@bücher.example>"]
    await mail.send(**hello(subject=subject, to=to, tags=[{"name": "order", "value": "ORD-998"}]))
    await mail.send(**hello(to="bo@example.net"))
    for _ in ("before", "after"):
        assert {q: await subjects(mail, q) for q in FOUND} == {q: [subject] for q in FOUND}
        for q in ("invoice hello", "zq", "5_%", "\\", '"', "\u0301", "a:* | b", "order"):
            assert await subjects(mail, q) == [], q
        await mail.parts.search_indexer.catch_up()
    assert len(await entries(mail)) == 2


async def test_any_piece_of_a_subject_finds_exactly_the_subjects_that_hold_it(mail):
    chance = random.Random(7)
    written = [
        "".join(chance.choices("qzQZäÄé日本'\\_ 7", k=chance.randint(1, 9))) for _ in range(40)
    ]
    for subject in written:
        await mail.send(**hello(subject=f"#{subject}#", to="o@o.io", from_="o@o.io"))
    await mail.parts.search_indexer.catch_up()
    for subject in written:
        piece = subject[chance.randrange(len(subject)) :][: chance.randint(1, 5)].strip(" '")
        words = [fold(word.strip("'") or word) for word in piece.split()]
        holding = [f"#{each}#" for each in written if all(word in fold(each) for word in words)]
        assert sorted(await subjects(mail, piece)) == sorted(holding), piece


async def test_a_key_that_reads_no_subjects_cannot_search_them(mail):
    await mail.send(**hello(subject="Secret plan"))
    await mail.parts.search_indexer.catch_up()
    key = await mail.keys.create(name="watcher", permission="read_only")
    assert await subjects(mail, "secret", caller=mail.keys.authenticate(key.token)) == []


async def test_indexing_follows_sending_and_takes_up_what_was_left(start):
    mail = await start(worker=False)
    await send_many(mail, BATCH + 1, scheduled_at="2028-01-01T00:00:00Z")

    async def is_done():
        return len(await entries(mail)) >= BATCH

    await eventually(is_done)

    def as_an_earlier_release_left_it(conn):
        conn.exec_driver_sql("DELETE FROM mailsvc_search_entries")
        conn.exec_driver_sql("UPDATE mailsvc_emails SET is_indexed = NULL")

    await mail.parts.search_indexer.stop()
    await mail.core.database.write(as_an_earlier_release_left_it)
    await start()
    await eventually(is_done)


async def test_erasure_and_retention_clear_the_index(start, clock):
    mail = await start()
    await mail.send(**hello(to=["ada@example.com", "bo@example.com"], subject="Shared"))
    await mail.send(**hello(subject="Alone"))
    await drained(mail)
    await mail.parts.search_indexer.catch_up()
    await mail.erasures.erase(address="ada@example.com")
    assert await entries(mail) == []
    await mail.parts.search_indexer.catch_up()
    assert [entry.split() for entry in await entries(mail)] == [
        ["shop", "shop@example.com", "bo@example.com"]
    ]
    assert (await subjects(mail, "ada"), await subjects(mail, "bo@")) == ([], [None])
    clock.advance(91 * DAY)
    await mail.retention.run()
    assert (await entries(mail), await mail.core.database.backend.find_damage()) == ([], None)


async def test_people_and_suppressions_are_found_in_the_same_way(mail):
    await mail.suppressions.add("jörg@bücher.example")
    await mail.recipients.put("7", name="Jörg Müller", email="jörg@bücher.example")
    for q in ("jörg@bücher.example", "Jörg <jörg@bücher.example>", "JORG", "bücher"):
        assert len((await mail.suppressions.list(q=q)).data) == 1, q
        assert len((await mail.recipients.list(q=q)).data) == 1, q
    assert len((await mail.recipients.list(q="muller jorg")).data) == 1
