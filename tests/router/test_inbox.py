"""Marking and listing inbox items, and following an inbox as a stream."""

import asyncio
import random
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from mailsvc.model.clock import DAY, HOUR, MINUTE
from mailsvc.model.errors import NotFoundError, RateLimitError, UnavailableError
from mailsvc.router.inbox import streams
from mailsvc.router.inbox.items import NewItem, add_items
from mailsvc.router.inbox.streams import KEEP_ALIVE, STREAMS_PER_RECIPIENT
from mailsvc.router.recipients.store import lock_recipients
from tests.support.mail import database_away, sql, statements_of
from tests.support.routing import add, add_group, move_to, notify, settled
from tests.support.waiting import at_rest, eventually

on_sqlite = pytest.mark.only_on("sqlite")


async def post(mail, title, **fields):
    return await notify(mail, title=title, channels=["inbox"], **fields)


async def titles(mail, **filters):
    return [item.title for item in (await mail.inbox.list("ada", **filters)).data]


class Reader:
    """`seen` has each item's title and each count."""

    def __init__(self, stream):
        self.seen, self.last_id = [], None
        self.task = asyncio.create_task(self._read(stream))

    async def _read(self, stream):
        async for event in stream:
            self.seen.append(event.data.title if event.name == "item" else event.data.unread)
            self.last_id = event.id

    async def sees(self, *expected):
        await eventually(lambda: len(self.seen) >= len(expected))
        assert self.seen == list(expected)


@asynccontextmanager
async def reading(mail, recipient="ada", **options):
    async with mail.inbox.stream(recipient, **options) as stream:
        reader = Reader(stream)
        yield reader
    await reader.task


def add_locked(conn, id):
    lock_recipients(conn, ["ada"])
    add_items(conn, [NewItem("ada", id, "")])


async def test_archived_items_leave_the_list_and_the_count_until_marked_unread(mail):
    await add(mail, "ada")
    await add(mail, "bo")
    a, b, _ = [await post(mail, t, topic=t, to=["ada", "bo"]) for t in "abc"]
    inbox = mail.inbox

    async def change(method, **chosen):
        answer = await method("ada", **chosen)
        return answer.marked, answer.unread

    assert await change(inbox.archive, ids=[a, "no such id"]) == (1, 2)
    assert await change(inbox.archive, ids=[a]) == (0, 2)
    assert await change(inbox.mark_read, ids=[b]) == (1, 1)
    assert await titles(mail) == ["c", "b"]
    assert await titles(mail, status="unread") == ["c"]
    assert await titles(mail, topic="b") == ["b"]
    assert await titles(mail, topic="b", status="unread") == []
    [archived] = (await inbox.list("ada", status="archived")).data
    assert (archived.id, archived.archived, archived.read) == (a, True, False)
    assert await change(inbox.mark_unread, all=True) == (1, 2)
    assert await change(inbox.mark_unread, ids=[a]) == (1, 3)
    assert await change(inbox.archive, all=True) == (3, 0)
    assert await change(inbox.mark_read, all=True) == (0, 0)
    assert (await inbox.list("bo")).unread == 3


async def test_a_scheduled_or_delayed_item_is_listed_where_it_arrived(mail, clock):
    await add(mail, "ada")
    await mail.templates.put("nudge", subject="step", text="About {{ title }}")
    await mail.topics.put("later", steps=[{"channel": "inbox", "after": "2h", "template": "nudge"}])
    began = clock.now()
    await notify(mail, topic="later", title="delayed")
    await post(mail, "scheduled", scheduled_at="2027-01-15T09:00:00Z")
    async with reading(mail) as reader:
        for hours, title in enumerate("abc"):
            await move_to(mail, began + hours * HOUR)
            clock.advance(1)
            await post(mail, title)
        await eventually(lambda: reader.seen[-1:] == [5])
    expected = ["c", "step", "b", "scheduled", "a"]

    items = (await mail.inbox.list("ada")).data
    assert [item.title for item in items] == expected
    assert [each for each in reader.seen if each in expected] == expected[::-1]
    assert [item.created_at.hour for item in items] == [10, 10, 9, 9, 8]
    assert items[1].body == "About delayed"
    for at, item in enumerate(items):
        assert await titles(mail, after=item.id, limit=2) == expected[at + 1 : at + 3]
        assert await titles(mail, before=item.id, limit=2) == expected[max(at - 2, 0) : at]
        assert (await mail.inbox.list("ada", after=item.id, limit=2)).has_more == (at < 2)


async def test_a_stream_hears_another_process_and_ends_with_its_recipient(mail, start):
    other = await start(worker=False)
    await add(mail, "ada")
    await add(mail, "bo")
    await post(mail, "before")

    async with reading(other) as ada, reading(other, "bo") as bo:
        await ada.sees(1)
        await post(mail, "new")
        await ada.sees(1, "new", 2)
        await mail.inbox.mark_read("ada", all=True)
        await ada.sees(1, "new", 2, 0)
        await mail.recipients.delete("ada")
        await eventually(ada.task.done)
        assert (bo.seen, bo.task.done()) == ([0], False)
        await mail.erasures.erase(recipient_id="bo")
        await eventually(bo.task.done)
    with pytest.raises(NotFoundError):
        await other.inbox.stream("ada").__aenter__()


@on_sqlite
async def test_a_stream_that_was_busy_does_not_follow_the_next_owner_of_its_id(mail):
    await add(mail, "ada")
    async with mail.inbox.stream("ada") as stream:
        await mail.recipients.delete("ada")
        await add(mail, "ada")
        await post(mail, "for the new ada")
        assert [event.name async for event in stream] == ["unread"]


async def test_reconnecting_gives_each_item_once_whatever_the_order_of_commits(mail, start, clock):
    """Two processes add items at once, not in the order of their ids, as the clock wanders."""
    nodes, chance = [mail, await start(worker=False)], random.Random(15)
    await add(mail, "ada")
    ids = [(await mail.notify(topic="a", to=["x"], title=f"n{n}")).id for n in range(40)]
    await settled(mail)
    chance.shuffle(ids)

    async def write(node, share):
        for id in share:
            clock.step(chance.randint(-2, 2))
            await node.core.database.write(add_locked, id)

    async with mail.inbox.stream("ada") as stream:
        last_id, got = (await anext(stream)).id, []
    writing = asyncio.gather(write(nodes[0], ids[::2]), write(nodes[1], ids[1::2]))
    while len(got) < len(ids):
        async with chance.choice(nodes).inbox.stream("ada", last_event_id=last_id) as stream:
            for _ in range(min(chance.randint(1, 5), len(ids) - len(got) + 1)):
                event = await asyncio.wait_for(anext(stream), 30)
                last_id = event.id
                got += [event.data.id] if event.name == "item" else []
    await writing

    assert sorted(got) == sorted(ids)
    async with reading(mail, last_event_id="0") as everything:
        await eventually(lambda: len(everything.seen) == 41)


@on_sqlite
async def test_an_id_still_resumes_after_retention_and_one_from_the_future_hides_nothing(
    mail, clock
):
    await add(mail, "ada")
    await post(mail, "old")
    async with reading(mail) as first:
        await first.sees(1)
        clock.advance(91 * DAY)
        await mail.retention.run()
        await first.sees(1, 0)
    await post(mail, "missed")

    async with (
        reading(mail, last_event_id=first.last_id) as resumed,
        reading(mail, last_event_id="9" * 18) as ahead,
    ):
        await resumed.sees(1, "missed")
        await post(mail, "live")
        await ahead.sees(1, "live", 2)


async def test_streams_cost_nothing_while_idle_and_share_the_reads_of_a_change(mail, start, clock):
    other = await start(worker=False, max_idle_seconds=3600)
    ids = await add_group(mail, "all", 30)
    async with AsyncExitStack() as stack:
        readers = [await stack.enter_async_context(reading(other, id)) for id in ids * 2]
        with statements_of(other) as statements:
            for _ in range(3):
                await at_rest(mail)
                clock.advance(KEEP_ALIVE)
            await at_rest(mail)
            assert statements == []
            await post(mail, "to all", to=[{"group": "all"}])
            for reader in readers:
                await reader.sees(0, "to all", 1)
            assert len(statements) == 3


@on_sqlite
async def test_nothing_is_read_for_a_stream_until_its_reader_wants_more(mail):
    await add(mail, "ada")
    async with mail.inbox.stream("ada") as stream:
        with statements_of(mail) as statements:
            for title in "abc":
                await post(mail, title)
        assert not [each for each in statements if "last_position" in each]
        reader = Reader(stream)
        await reader.sees(0, "a", "b", "c", 3)
    await reader.task


@on_sqlite
async def test_a_stream_ends_with_its_token_and_when_it_cannot_be_kept_up_to_date(
    mail, start, clock
):
    other = await start(worker=False)
    await add(mail, "ada")
    holder = mail.recipient_tokens.read((await mail.recipient_tokens.create("ada")).token)
    async with reading(mail, holder) as with_token, reading(mail) as without:
        clock.advance(HOUR - 1)
        await post(mail, "in time")
        await with_token.sees(0, "in time", 1)
        clock.advance(1)
        await eventually(with_token.task.done)
        assert not without.task.done()
        with database_away(mail):
            await other.inbox.mark_read("ada", all=True)
            await eventually(without.task.done)


@on_sqlite
async def test_where_signals_cannot_arrive_streams_look_now_and_then(mail, start, monkeypatch):
    monkeypatch.delattr("os.mkfifo")
    deaf = await start(worker=False)
    await add(mail, "ada")
    await post(mail, "a")
    async with reading(deaf) as reader:
        await sql(mail, "UPDATE mailsvc_inbox SET read_at = 1")
        await eventually(lambda: reader.seen == [1, 0], advancing=mail.clock, by=MINUTE)


@on_sqlite
async def test_streams_are_limited_for_each_recipient_and_in_all(start, monkeypatch):
    mail = await start(max_streams=STREAMS_PER_RECIPIENT + 1)
    await add(mail, "ada")
    await add(mail, "bo")
    async with AsyncExitStack() as stack:

        def open(id):
            return stack.enter_async_context(mail.inbox.stream(id))

        await asyncio.gather(*(open("ada") for _ in range(STREAMS_PER_RECIPIENT)))
        with pytest.raises(RateLimitError, match="20 streams"):
            await open("ada")
        await open("bo")
        with pytest.raises(UnavailableError, match="max_streams"):
            await open("bo")
        await stack.aclose()
        monkeypatch.setattr(streams.resource, "getrlimit", lambda _: (2, 2))
        await open("ada")
        with pytest.raises(UnavailableError, match="only 2 files"):
            await open("ada")
