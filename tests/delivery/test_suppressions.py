"""What a suppression stops, and how a second one changes the first."""

import pytest

from mailsvc import InvalidRequestError
from mailsvc.delivery.queries import load_emails
from mailsvc.delivery.suppressions import suppress, suppress_complainer
from tests.support.mail import HELLO, hello, sql
from tests.support.waiting import reaches

ADA = "ada@example.com"
NEWSLETTER = hello(headers={"list-UNSUBSCRIBE": "<https://shop.example.com/u/1>"})


async def complain(mail, id):
    def apply(conn):
        suppress_complainer(conn, load_emails(conn, [id])[id], ADA, "abuse")

    await mail.core.database.write(apply)
    return await mail.suppressions.get(ADA)


async def test_an_optional_suppression_stops_only_mail_that_can_be_unsubscribed_from(mail, api):
    body = {"email": ADA, "scope": "optional", "origin": "complaint", "reason": "Junk"}
    added = (await api.post("/suppressions", json=body)).json()
    assert added == added | body
    batch = await api.post("/emails/batch", json=[NEWSLETTER, HELLO])
    news, reset = (entry["id"] for entry in batch.json()["data"])
    assert "(complaint, for optional mail): Junk" in (await reaches(mail, news, "suppressed")).error
    await reaches(mail, reset, "sent")


@pytest.mark.parametrize("stored_by", ["this release", "an earlier one"])
async def test_the_scope_is_judged_again_for_mail_that_waits(mail, stored_by):
    await mail.queue.pause()
    news, reset = await mail.send(**NEWSLETTER), await mail.send(**HELLO)
    if stored_by == "an earlier one":
        await sql(mail, "UPDATE mailsvc_emails SET optional = NULL")
    await mail.suppressions.add(ADA, scope="optional")
    await mail.queue.resume()
    await reaches(mail, news.id, "suppressed")
    await reaches(mail, reset.id, "sent")


async def test_a_complaint_stops_the_kind_of_mail_that_it_was_about_though_it_is_erased(mail):
    news = await mail.send_inline(**NEWSLETTER, sensitive=True)
    assert await sql(mail, "SELECT email_id FROM mailsvc_contents") == []
    assert (await complain(mail, news.id)).scope == "optional"
    reset = await mail.send_inline(**HELLO)
    assert reset.status == "sent"
    entry = await complain(mail, reset.id)
    assert (entry.scope, entry.origin, entry.source_id) == ("all", "complaint", reset.id)
    assert await complain(mail, news.id) == entry


async def test_all_replaces_optional_and_a_new_reason_is_kept(mail):
    async def stored():
        entry = await mail.suppressions.get(ADA)
        return entry.scope, entry.origin, entry.reason

    await mail.suppressions.add(ADA, "First", scope="optional", origin="complaint")
    await mail.suppressions.add(ADA, "Second", scope="optional")
    await mail.suppressions.add(ADA, " ", scope="optional")
    assert await stored() == ("optional", "complaint", "Second")
    for reply in ("550 5.1.1 Unknown", "550 5.1.1 Still unknown"):
        await mail.core.database.write(suppress, ADA, "bounce", reply)
    assert await stored() == ("all", "bounce", "550 5.1.1 Unknown")
    await mail.suppressions.add(ADA, "Third", scope="optional", origin="manual")
    assert await stored() == ("all", "bounce", "Third")
    await mail.suppressions.add(ADA, origin="manual")
    assert await stored() == ("all", "manual", "Third")
    for field in ("scope", "origin", "scoop"):
        with pytest.raises(InvalidRequestError, match=f"^{field}: "):
            await mail.suppressions.add(ADA, **{field: "some"})


async def test_changes_by_hand_are_audited_and_an_address_is_found_as_it_was_written(mail, api):
    await api.post("/suppressions", json={"email": "jörg@bücher.example", "scope": "optional"})
    [found] = (await mail.suppressions.list(q="Jörg <jörg@bücher.example>")).data
    await api.post("/suppressions/batch/add", json={"emails": [ADA, "bo@example.com"]})
    await api.delete(f"/suppressions/{ADA}")
    await api.post("/suppressions/batch/remove", json={"emails": [ADA]})
    entries = (await mail.audit.list(action="suppression")).data
    assert {(e.actor, e.action, e.subject, e.detail) for e in entries} == {
        ("admin key", "suppression.added", found.email, "stops optional mail"),
        ("admin key", "suppression.added", "2 addresses", None),
        ("admin key", "suppression.removed", ADA, None),
    }
