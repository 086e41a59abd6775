"""The page that says what became of a notification."""

from tests.support.routing import NIGHT, add, add_group, at, notify


async def test_an_email_that_quiet_hours_hold_shows_when_it_goes(mail, admin, smtp, clock):
    clock.set(at("2027-01-15T08:00"))
    await add(mail)
    smtp.on("dot", "451 4.3.0 later", times=1)
    page = f"/notifications/{await notify(mail, channels=['email'])}"
    assert "Goes" not in (await admin.open(page)).text

    await mail.recipients.set_preferences("ada", [{"quiet_hours": NIGHT | {"end": "11:00"}}])
    assert "Goes in 3 h" in (await admin.open(page)).text


async def test_each_person_has_a_timeline_of_steps_and_cancel_stops_what_waits(mail, admin):
    steps = [{"channel": "inbox"}, *({"channel": "email", "after": f"{n}h"} for n in range(1, 7))]
    await mail.topics.put("news", steps=steps)
    ids = await add_group(mail, "team", 10)
    id = await notify(mail, to=[{"group": "team"}], cancel_key="invoice-7")

    first = await admin.open(f"/notifications/{id}")
    second = await admin.open(first.find("//a[@rel='next']/@href")[0].removeprefix("/admin"))
    people = [each for page in (first, second) for each in page.find("//div[@class='person']")]
    assert sorted((each.findtext("h3/a"), len(each.findall("ol/li"))) for each in people) == [
        (each, 7) for each in ids
    ]
    assert "2. email Waiting delay Goes in 1 h: 15 Jan 2027, 09:00" in first.text

    page = await admin.press(first, "Cancel")
    assert page.notice == "Canceled what had not gone yet."
    assert (await mail.notifications.get(id)).counts == {"sent": 10, "canceled": 60}
    assert "Planned for 15 Jan 2027, 14:00" in page.text and not page.find("//button[.='Cancel']")
    assert (await admin.press(first, "Cancel")).notice == "Nothing was left to cancel."


async def test_a_scheduled_notification_is_found_by_its_labels_and_says_when_it_goes(mail, admin):
    await notify(mail, title="Other")
    labels = {"cancel_key": "a&b", "tags": [{"name": "plan", "value": "pro"}]}
    id = await notify(mail, to=[{"all": True}], scheduled_at="2027-01-18T08:00:00Z", **labels)
    page = await admin.open(f"/notifications/{id}")
    assert "18 Jan 2027, 08:00:00 UTC in 3 days" in page.text and "every recipient" in page.text
    links = page.find("//dd/a/@href")
    assert len(links) == 2
    for link in (*links, "/admin/notifications?status=scheduled"):
        found = await admin.open(link.removeprefix("/admin"))
        assert "Scheduled 18 Jan, 08:00 UTC" in found.text and "Other" not in found.text
    assert (await admin.press(found, "Cancel them")).marked == ["cancel_key"]
    assert (await admin.press(found, "Cancel them", cancel_key="a&b")).notice.startswith("Canceled")
    assert "canceled before it reached anyone" in (await admin.open(f"/notifications/{id}")).text
