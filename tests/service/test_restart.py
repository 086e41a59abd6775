"""A service that has stopped can start again."""

import asyncio

import pytest

from mailsvc import BlockingMailService, MailService
from tests.support.mail import HELLO
from tests.support.waiting import reaches


@pytest.mark.both_databases
async def test_it_starts_again_and_delivers_mail_and_templates(mail, smtp):
    await mail.templates.put("note", subject="Note", text="Hi")
    await mail.stop()
    await mail.start()
    await mail.start()
    sent = await mail.send(to="ada@example.com", template={"id": "note"})
    await reaches(mail, sent.id, "sent")
    assert len(smtp.messages) == 1


def test_it_starts_again_on_another_event_loop(settings, smtp):
    mail = MailService(**settings, environ={})

    async def run():
        async with mail:
            return await asyncio.gather(*(mail.send_inline(**HELLO) for _ in range(3)))

    for _ in range(2):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            assert {sent.status for sent in runner.run(run())} == {"sent"}
    assert len(smtp.messages) == 6


def test_the_blocking_service_starts_again(settings, smtp):
    blocking = BlockingMailService(**settings, environ={})
    for _ in range(2):
        with blocking:
            assert blocking.send_inline(**HELLO).status == "sent"
    assert len(smtp.messages) == 2
