"""Retrying an email for those whom it missed."""

import pytest

from mailsvc import ConflictError
from tests.support.mail import HELLO, hello
from tests.support.routing import add, delivery, notify
from tests.support.waiting import reaches

ADA, BO, CY = "ada@example.com", "bo@example.com", "cy@example.com"


async def test_a_suppressed_email_goes_once_its_suppression_is_lifted(mail, api, smtp):
    await mail.suppressions.add(ADA, "Asked by phone")
    sent, secret = await mail.send(**HELLO), await mail.send(**HELLO, sensitive=True)
    refused = await api.post(f"/emails/{sent.id}/retry")
    assert refused.status_code == 409
    assert f"still suppressed: {ADA}: on the suppression list" in refused.json()["message"]

    await mail.suppressions.remove(ADA)
    assert (await api.post(f"/emails/{sent.id}/retry")).status_code == 200
    record = await reaches(mail, sent.id, "sent")
    assert (record.error, [m.recipients for m in smtp.messages]) == (None, [[ADA]])
    with pytest.raises(ConflictError, match="has been erased"):
        await mail.emails.retry(secret.id)


async def test_a_sent_email_goes_only_to_those_missed_stays_sent_and_counts_once(mail, smtp):
    await mail.suppressions.add(CY)
    smtp.on("rcpt", lambda to: "550 5.7.1 Not now" if to == BO else None)
    id = (await mail.send_inline(**hello(to=[ADA, BO, CY]))).id

    async def retried():
        await mail.emails.retry(id)
        return [r.status for r in (await reaches(mail, id, "sent")).recipients]

    assert await retried() == ["sent", "failed", "suppressed"]
    await mail.queue.pause()
    await mail.emails.retry(id)
    with pytest.raises(ConflictError, match="status is queued"):
        await mail.emails.retry(id)
    await mail.queue.resume()
    await reaches(mail, id, "sent")
    smtp.reset()
    assert await retried() == ["sent", "sent", "suppressed"]
    with pytest.raises(ConflictError, match="still suppressed"):
        await mail.emails.retry(id)
    await mail.suppressions.remove(CY)
    assert await retried() == ["sent", "sent", "sent"]

    assert [m.recipients for m in smtp.messages] == [[ADA], [BO], [CY]]
    assert len({m.data for m in smtp.messages}) == 1
    overview = await mail.metrics.overview()
    assert (overview.sent, overview.failed, overview.dead_letters) == (1, 0, 0)


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(("is_muted", "ending"), [(False, "sent"), (True, "canceled")])
async def test_a_retried_notification_passes_the_gate_again(start, smtp, is_muted, ending):
    mail = await start()
    await add(mail)
    smtp.on("rcpt", "550 5.1.1 No such user", times=1)
    id = await notify(mail, channels=["email"])
    email_id = (await delivery(mail, id)).email_id
    await reaches(mail, email_id, "failed")
    await mail.emails.retry(email_id)
    await reaches(mail, email_id, "suppressed")
    assert (await delivery(mail, id)).status == "suppressed"

    await mail.suppressions.remove(ADA)
    if is_muted:
        await add(mail, "ada", {"enabled": False})
    await mail.emails.retry(email_id)
    await reaches(mail, email_id, ending)
    assert ((await delivery(mail, id)).status, len(smtp.messages)) == (ending, not is_muted)
