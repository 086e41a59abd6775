"""What retention and erasure take from the router's tables, and what they leave."""

import pytest

from mailsvc.model.clock import DAY
from mailsvc.router import erasure
from mailsvc.router.retention import prune
from tests.support.mail import count_rows, sql
from tests.support.routing import add, add_group, delivery, move_to, notify, subjects

TABLES = ("notifications", "deliveries", "inbox", "dedup_keys")


async def counts(mail, tables=TABLES):
    return [await count_rows(mail, table) for table in tables]


async def test_pruning_goes_in_small_steps_and_spares_what_is_unfinished_or_recent(mail, clock):
    await add(mail, "ada", {"topic": "slow", "digest": {"every": "400d"}})
    await add_group(mail, "all", 10)
    await notify(mail, to={"group": "all"}, dedup_key="spent")
    waiting = await notify(mail, topic="slow", dedup_key="live", dedup_for="400d")
    await move_to(mail, clock.now() + 100 * DAY)
    recent = await notify(mail)
    await mail.queue.pause()
    unrouted = await mail.notify(topic="news", to="ada", title="Held")

    async def prune_all(before):
        while deleted := await mail.core.database.write(prune, before, 7):
            assert deleted <= 7

    await prune_all(clock.now() - DAY)
    assert [n.id for n in (await mail.notifications.list()).data] == [unrouted.id, recent, waiting]
    await prune_all(clock.now() + DAY)
    assert [n.id for n in (await mail.notifications.list()).data] == [unrouted.id, waiting]
    assert await counts(mail) == [2, 2, 1, 1]


async def test_erasing_takes_all_about_a_recipient_and_nothing_about_others(mail, smtp, clock):
    await add(mail, "ada", {"topic": "slow", "digest": "daily"}, email="old@example.com")
    await add(mail, "bo")
    shared = await notify(mail, to=["ada", "bo"], dedup_key="k")
    await add(mail, "ada", groups=["ops"])
    await notify(mail, topic="slow", title="Private")

    erased = await mail.core.database.write(erasure.erase, None, "ADA@example.com")
    assert erased == {"ada@example.com"}
    assert await counts(mail) == [1, 2, 1, 1]
    others = ("recipients", "memberships", "preferences", "digest_windows")
    assert await counts(mail, others) == [1, 0, 0, 0]
    assert (await mail.notifications.get(shared)).to == ["bo"]
    assert (await delivery(mail, shared, recipient="bo")).status == "sent"
    await move_to(mail, clock.now() + DAY)
    assert "Private" not in subjects(smtp) and not (await mail.queue.failed()).data


async def test_someone_already_deleted_is_erased_by_the_address_they_were_mailed_at(mail):
    await add(mail, "ada", {"enabled": True})
    await notify(mail)
    await mail.recipients.delete("ada")
    await mail.core.database.write(erasure.erase, None, "ada@example.com")
    assert await counts(mail, (*TABLES, "preferences")) == [0] * 5


@pytest.mark.both_databases
async def test_a_former_holders_deliveries_forget_an_erased_address_and_go_to_the_new_one(
    mail, smtp, clock
):
    for id in ("ada", "twin"):
        await add(mail, id, email="ada@example.com")
    smtp.on("dot", "554 5.6.0 No mail for ada@example.com", times=1)
    failed = await notify(mail, to=["twin"])
    smtp.on("dot", "451 4.3.0 later", times=1)
    retrying = await notify(mail, to=["twin"])
    assert "ada@example.com" in (await delivery(mail, failed, recipient="twin")).error

    await add(mail, "twin")

    await mail.erasures.erase(address="ada@example.com")
    await move_to(mail, clock.now() + DAY)
    found = [await delivery(mail, id, recipient="twin") for id in (failed, retrying)]
    assert [(d.status, d.error) for d in found] == [("failed", None), ("sent", None)]
    assert [message.recipients for message in smtp.messages] == [["twin@example.com"]]


@pytest.mark.both_databases
async def test_a_delivery_whose_waiting_email_is_erased_is_not_left_queued(mail, smtp):
    await add(mail, "twin", email="ada@example.com")
    smtp.on("dot", "451 4.3.0 later for ada@example.com", times=1)
    id = await notify(mail, to=["twin"])
    # As an earlier release changed an address: waiting mail did not follow.
    moved = "UPDATE mailsvc_recipients SET email = :new, email_key = :key"
    await sql(mail, moved, new="twin@example.com", key="twin@example.com")

    await mail.erasures.erase(address="ada@example.com")

    found = await delivery(mail, id, recipient="twin")
    assert (found.status, found.error) == ("canceled", None)
