"""A running service whose providers are HTTPS ones."""

import pytest

from tests.support.mail import drained, hello, send_many
from tests.support.vendors import VENDORS, Answer, Ses
from tests.support.waiting import eventually

ADA, BO, CY, DI = (f"{name}@example.com" for name in ("ada", "bo", "cy", "di"))


@pytest.fixture
def settings(settings):
    return settings | {"smtp_url": None}


def reached(vendor):
    return sorted(to for taken in vendor.taken for to in taken.recipients)


async def statuses(mail, id):
    return {one.address: one.status for one in (await mail.emails.get(id)).recipients}


async def test_a_suppressed_address_gets_nothing_though_it_is_named(mail, stand_in):
    await mail.suppressions.add(email=ADA)
    for kind in VENDORS:
        vendor = stand_in(kind)
        await mail.providers.put(kind, vendor.fields(rate="off"))
        sent = await mail.send(**hello(bcc=[BO, CY, DI], providers=[kind]))
        await drained(mail)
        assert reached(vendor) == [BO, CY, DI]
        [attempt] = (await mail.emails.get(sent.id)).attempts
        assert attempt.outcome == "sent"
        assert attempt.provider_message_id in [taken.id for taken in vendor.taken]


async def test_what_one_vendor_cannot_carry_goes_by_the_next_or_fails_with_why(mail, stand_in):
    first, second = stand_in("sendgrid_api"), stand_in("mailgun_api")
    await mail.providers.put("first", first.fields())
    await mail.providers.put("second", second.fields(order=1))
    invitation = hello(attachments=[{"filename": "a.ics", "content": b"METHOD:REQUEST\r\n"}])
    await mail.send(**invitation)
    alone = await mail.send(**invitation, providers=["first"])
    await drained(mail)
    assert (first.calls, reached(second)) == ([], [ADA])
    record = await mail.emails.get(alone.id)
    assert (record.status, "SendGrid cannot carry the parameter" in record.error) == (
        "failed",
        True,
    )


async def test_an_address_that_spoils_a_request_fails_alone(mail, stand_in):
    vendor = stand_in("mailgun_api")
    send, refusal = vendor.send, Answer(400, {"message": "to parameter is not a valid address."})
    vendor.send = lambda call: refusal if CY.encode() in call.body else send(call)
    await mail.providers.put("main", vendor.fields())
    sent = await mail.send(**hello(bcc=[BO, CY, DI]))
    await drained(mail)
    assert reached(vendor) == [ADA, BO, DI]
    assert await statuses(mail, sent.id) == {ADA: "sent", BO: "sent", CY: "failed", DI: "sent"}
    assert (await mail.suppressions.list()).data == []


async def test_mail_outlasts_a_paused_account(mail, stand_in, clock):
    vendor = stand_in("ses_api")
    vendor.answers += [Ses.error(400, "SendingPausedException", "Sending is paused.")] * 25
    await mail.providers.put("main", vendor.fields())
    await send_many(mail, 3)
    await eventually(lambda: len(vendor.taken) == 3, advancing=clock, by=20_000)
    assert vendor.answers == []
