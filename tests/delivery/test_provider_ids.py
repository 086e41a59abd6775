"""The ids that providers give to a message are stored, shown and found."""

import itertools

from mailsvc.delivery.search import find_by_provider_id
from tests.support.mail import HELLO, count_rows, hello
from tests.support.smtp import SmtpServer
from tests.support.waiting import reaches


async def found(mail, words):
    return [email.id for email in (await mail.emails.list(q=words)).data]


async def test_an_email_shows_its_providers_id_and_is_found_by_it(mail, api, smtp):
    smtp.on("dot", "250 Ok 0100aa-1-000000", times=2)
    first, second = [(await mail.send_inline(**HELLO)).id for _ in range(2)]
    [attempt] = (await api.get(f"/emails/{first}")).json()["attempts"]
    assert attempt["provider_message_id"] == "0100aa-1-000000"
    assert await found(mail, "<0100aa-1-000000>") == [second, first]
    assert await count_rows(mail, "further_ids") == 0

    smtp.on("dot", "250 Ok: queued as 1042", times=1)
    by_id = await mail.send_inline(**HELLO)
    by_subject = await mail.send_inline(**hello(subject="Order 1042"))
    assert await found(mail, "1042") == [by_subject.id, by_id.id]

    for reply in (f"250 Ok: queued as {'A' * 256}", "250 2.0.0 OK <ada@example.com>"):
        smtp.on("dot", reply)
        record = await mail.emails.get((await mail.send_inline(**HELLO)).id)
        assert (record.status, record.attempts[0].provider_message_id) == ("sent", None)


async def test_each_id_of_a_split_and_failed_over_attempt_leads_to_its_provider(start, smtp):
    numbers = itertools.count(1)
    smtp.most_recipients = 1
    smtp.on("dot", lambda _: f"250 Ok: queued as FIRST{next(numbers)}", times=2)
    smtp.on("dot", "454 Throttling failure")
    with SmtpServer() as spare:
        spare.on("dot", "250 Ok: queued as SECOND")
        mail = await start(smtp_url=None, providers={"a": smtp.fields(), "b": spare.fields()})
        sent = await mail.send(**hello(to=[f"{name}@example.com" for name in "xyz"]))
        record = await reaches(mail, sent.id, "sent")
    assert record.attempts[0].provider_message_id == "SECOND"
    read = mail.core.database.read
    for id, provider, other in (("FIRST1", "a", "b"), ("FIRST2", "a", "b"), ("SECOND", "b", "a")):
        assert await read(find_by_provider_id, id) == [(sent.id, 1, provider)]
        assert await read(find_by_provider_id, id, provider) == [(sent.id, 1, provider)]
        assert await read(find_by_provider_id, id, other) == []
