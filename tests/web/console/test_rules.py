"""A recipient's rules and their own choices."""

from tests.support.routing import NIGHT, add


async def editing(admin, page, number):
    link = page.find("//a[.='Edit']/@href")[number]
    return await admin.open(link.removeprefix("/admin"))


async def test_a_rule_keeps_whatever_an_addition_or_an_edit_did_not_change(mail, admin):
    async def rules():
        return (await mail.recipients.preferences("ada")).rules

    weekend = NIGHT | {"days": ["fri", "sat"]}
    everything = {"topic": "*", "channel": "*", "quiet_hours": weekend}
    muted = {"topic": " a&b ", "channel": "email", "enabled": False}
    await add(mail, "ada", everything, muted)
    page = await admin.press("/recipients/ada", "Save rule", digest="daily")
    assert await rules() == [everything | {"digest": "daily"}, muted]

    form = await editing(admin, page, 0)
    assert (form.value("digest"), form.value("quiet_hours")) == ("daily", "22:00 to 07:00")
    refused = await admin.press(form, "Save rule", digest="", limit="lots")
    assert refused.marked == ["limit"] and "rules[" not in refused.text
    # The application changes the same rule while the form is open.
    await add(mail, "ada", everything | {"digest": "daily", "quiet_hours": "off"}, muted)
    page = await admin.press(refused, "Save rule", limit="5/h")
    everything |= {"quiet_hours": "off", "limit": "5/h"}
    assert await rules() == [everything, muted]

    form = await editing(admin, page, 1)
    assert "must set" in (await admin.press(form, "Save rule", enabled="")).text
    await admin.press(form, "Save rule", channel="inbox")
    assert await rules() == [everything, muted | {"channel": "inbox"}]


async def test_their_own_choices_are_shown_apart_from_the_rules_that_they_beat(mail, admin):
    await add(mail, "ada", {"digest": "weekly"})
    off = [{"channel": "email", "subscribed": False}]
    await mail.choices.update("ada", digest="daily", timezone="Asia/Tokyo", subscriptions=off)
    text = (await admin.open("/recipients/ada")).text
    for said in (
        "Digest daily",
        "Time zone Asia/Tokyo",
        "Since 15 Jan 2027",
        "weekly (overridden)",
    ):
        assert said in text
