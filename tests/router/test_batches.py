"""`POST /recipients/batch`."""

import asyncio

from tests.support.mail import count_rows
from tests.support.routing import add, delivery, notify, settled

ADA = {
    "id": "ada",
    "email": "ada@example.com",
    "groups": ["staff"],
    "rules": [{"topic": "sales", "enabled": False}],
    "unsubscribes": [{"topic": "news", "channel": "email"}],
}


async def save(api, *entries, **options):
    return (await api.post("/recipients/batch", json=entries, **options)).json()


async def test_a_batch_adds_merges_and_changes_nothing_the_second_time(mail, api, clock):
    await add(mail, "bo", name="Bo")
    entries = (ADA, {"id": "bo", "locale": "de"})

    assert [each["status"] for each in (await save(api, *entries))["data"]] == ["added", "changed"]
    before = (await mail.recipients.list()).data, await mail.recipients.unsubscribes("ada")
    clock.advance(5)
    assert {each["status"] for each in (await save(api, *entries))["data"]} == {"unchanged"}

    assert (
        (await mail.recipients.list()).data,
        await mail.recipients.unsubscribes("ada"),
    ) == before
    bo, ada = before[0]
    assert (bo.name, bo.locale, ada.groups) == ("Bo", "de", ["staff"])


async def test_no_batch_takes_an_unsubscribe_away(mail, api):
    await save(api, ADA)
    await mail.recipients.delete("ada")

    await save(api, ADA | {"unsubscribes": [], "rules": [{"topic": "news", "enabled": True}]})

    assert (await delivery(mail, await notify(mail))).status == "skipped"


async def test_waiting_work_follows_a_batch(mail, api):
    await add(mail, "ada", {"digest": "daily"})
    id = await notify(mail)

    await save(api, {"id": "ada", "unsubscribes": [{}]})
    await settled(mail)

    assert (await delivery(mail, id)).status == "skipped"


async def test_a_bad_entry_stops_all_unless_the_batch_is_permissive(mail, api):
    entries = (ADA, {"id": "bo", "emial": "x"}, {"email": "a@example.com"}, 7)

    assert (await save(api, *entries))["message"] == "recipients[1]: emial: unknown field"
    assert await count_rows(mail, "recipients") == 0
    answer = await save(api, *entries, headers={"x-batch-validation": "permissive"})

    assert [each["id"] for each in answer["data"]] == ["ada"]
    assert [error["index"] for error in answer["errors"]] == [1, 2, 3]
    assert "1 to 1000" in (await save(api, *[ADA] * 1001))["message"]


async def test_a_recipient_named_batch_keeps_its_routes(api):
    assert (await api.put("/recipients/batch", json={"name": "B"})).is_success

    for path in ("", "/preferences", "/inbox", "/export"):
        assert (await api.get(f"/recipients/batch{path}")).is_success
    assert (await api.post("/recipients/other", json=[ADA])).status_code == 405


async def test_two_processes_may_add_the_same_people_at_once(start):
    one, two = await start(), await start()

    def entries(**fields):
        return [{"id": f"r{number}", "groups": ["all"], **fields} for number in range(50)]

    await asyncio.gather(
        one.recipient_batches.save(entries(name="Named")),
        two.recipient_batches.save(entries(locale="de")),
    )

    found = (await one.recipients.list(limit=100, group="all")).data
    assert [(each.name, each.locale) for each in found] == [("Named", "de")] * 50
