"""The page that says what became of a notification."""

from tests.support.routing import NIGHT, add, at, notify


async def test_an_email_that_quiet_hours_hold_shows_when_it_goes(mail, admin, smtp, clock):
    clock.set(at("2027-01-15T08:00"))
    await add(mail)
    smtp.on("dot", "451 4.3.0 later", times=1)
    page = f"/notifications/{await notify(mail, channels=['email'])}"
    assert "Goes" not in (await admin.open(page)).text

    await mail.recipients.set_preferences("ada", [{"quiet_hours": NIGHT | {"end": "11:00"}}])
    assert "Goes in 3 h" in (await admin.open(page)).text
