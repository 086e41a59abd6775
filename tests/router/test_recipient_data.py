"""A recipient's own `data`."""

from datetime import date

import pytest

from mailsvc.model.errors import InvalidRequestError
from tests.support.endpoint import Endpoint
from tests.support.mail import sql
from tests.support.routing import add, notify, text_of


async def test_templates_get_it_and_webhooks_and_erasure_leave_none_of_it(start, smtp):
    mail = await start(webhook_allow="127.0.0.1/32")
    await mail.templates.put("plan", text="{{ recipient.data.plan | default('none') }}")
    await mail.topics.put("news", template="plan", channels=["email", "webhook"])
    with Endpoint() as endpoint:
        await add(mail, webhook_url=endpoint.url)
        await notify(mail)
        await notify(mail, to=[{"id": "ada", "data": {"plan": "PRIVATE"}}])
    assert [text_of(message).strip() for message in smtp.messages] == ["none", "PRIVATE"]
    assert "data" not in endpoint.requests[1].json()["data"]["recipient"]
    await mail.erasures.erase(recipient_id="ada")
    assert "PRIVATE" not in repr(await sql(mail, "SELECT * FROM mailsvc_recipients"))


async def test_it_is_replaced_whole_kept_by_other_changes_and_bounded(mail):
    await add(mail, data={"a": 1})
    assert (await mail.recipients.update("ada", name="Ada")).data == {"a": 1}
    changed = await mail.recipients.update("ada", data={"since": date(2027, 1, 4)})
    assert changed.data == {"since": "2027-01-04"}
    assert (await mail.recipients.put("ada")).data == {}
    await add(mail, data={"a": "é" * 8188})
    for bad in ({"a": "é" * 8189}, [1], {"a": object()}):
        with pytest.raises(InvalidRequestError, match=r"^data: "):
            await add(mail, data=bad)
