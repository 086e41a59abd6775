"""Editing a topic's steps and defaults."""

import msgspec


def channels_on(page):
    return [
        select.value
        for select in page.find("//ol[@class='steps']//select[1][contains(@id, 'channel')]")
    ]


async def test_steps_are_added_moved_and_removed_with_nothing_lost_or_saved_early(mail, admin):
    page = await admin.press("/new-topic", "Use steps", name="news", title="News", limit="5/h")
    assert channels_on(page) == ["inbox", "email"]
    page = await admin.press(page, "Add a step", {"steps[1].after": "10m", "priority": "bulk"})
    typed = {"steps[2].channel": "webhook", "steps[2].after": "soon", "steps[2].unless": "read"}
    page = await admin.press(page, "Move step 3 up", typed | {"steps[2].template": "notification"})
    page = await admin.press(page, "Move step 1 down")
    assert channels_on(page) == ["webhook", "inbox", "email"]
    assert not (await mail.topics.list()).data

    page = await admin.press(page, "Save topic")
    assert (page.status, page.marked) == (422, ["steps[0].after", "steps[0].unless"])
    assert "Step 1, Skip if: only the inbox knows" in page.text and "steps[" not in page.text
    page = await admin.press(page, "Move step 1 down", {"steps[0].after": "1h"})
    await admin.press(page, "Save topic")
    topic = await mail.topics.get("news")
    assert (topic.title, topic.limit, topic.priority) == ("News", "5/h", "bulk")
    assert msgspec.to_builtins(topic.steps) == (
        {"channel": "inbox"},
        {"channel": "webhook", "after": "1h", "unless": "read", "template": "notification"},
        {"channel": "email", "after": "10m"},
    )

    await mail.templates.put("notification", subject="Hi", text="Hello")
    assert (
        "notifications fail without it: news." in (await admin.open("/templates/notification")).text
    )

    await admin.press("/topics/news", "Save topic")
    assert await mail.topics.get("news") == topic
    page = await admin.press("/topics/news", "Remove step 2")
    page = await admin.press(page, "Drop the steps, and send all at once")
    page = await admin.press(page, "Save topic", digest="sometimes")
    assert "Digest: 'sometimes' is not a schedule; use daily, weekly" in page.text
    await admin.press(page, "Save topic", digest="")
    topic = await mail.topics.get("news")
    assert (topic.steps, topic.channels) == (None, ("email", "inbox"))
