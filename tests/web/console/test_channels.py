"""Named channels, and a recipient's addresses and data, through their forms."""

URL = "clickatell://SECRET/{address}"


async def test_a_channel_is_added_given_an_address_and_deleted(mail, admin):
    page = await admin.press("/new-channel", "Save channel", name="sms", url="clickatell://SECRET")
    assert (page.marked, page.value("name")) == (["url"], "sms")
    assert "SECRET" not in page.response.text
    assert "Clickatell" in (await admin.press(page, "Save channel", url=URL)).text
    page = await admin.press("/new-channel", "Save channel", name="sms", url=URL)
    assert page.marked == ["name"]
    await admin.press("/channels/sms", "Save channel", title="Text message")
    assert (await mail.channels.get("sms")).title == "Text message"

    await mail.recipients.put("ada")
    page = await admin.press("/recipients/ada", "Save addresses", addresses="+1 555")
    assert page.marked == ["addresses"]
    page = await admin.press(page, "Save addresses", addresses="+15555550100\r\n+15555550101")
    assert "sms" in (await mail.recipients.get("ada")).channels
    assert "5555550100" not in page.response.text
    await admin.press(page, "Remove addresses")
    assert "sms" not in (await mail.recipients.get("ada")).channels

    await mail.topics.put("alerts", channels=["sms"])
    assert "take it out of these topics" in (await admin.press("/channels/sms", "Delete")).text
    await mail.topics.delete("alerts")
    assert (await admin.press("/channels/sms", "Delete")).notice == "Deleted the channel sms."


async def test_a_recipients_data_is_edited_as_json(mail, admin):
    await mail.recipients.put("ada", data={"plan": "<b>é"})
    page = await admin.press("/recipients/ada", "Save changes")
    assert page.notice == "Nothing had changed." and '"plan": "<b>é"' in page.text
    for bad in ("{oops", "[1]"):
        assert (await admin.press(page, "Save changes", data=bad)).marked == ["data"]
    page = await admin.press(page, "Save changes", data='{"seats": 3}')
    assert (await mail.recipients.get("ada")).data == {"seats": 3}
    await admin.press(page, "Save changes", data="")
    assert (await mail.recipients.get("ada")).data == {}
