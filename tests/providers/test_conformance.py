"""The conformance suite passes the SMTP provider, and catches providers that break the contract."""

import dataclasses

import pytest

from mailsvc.providers.contract import Fault, Result
from mailsvc.providers.smtp.provider import SmtpProvider
from mailsvc.testing.conformance import Arrival, Backend, ProviderConformance
from tests.support.smtp import DROP

LOGIN = ("mailer", "correct horse")
REFUSALS = {
    Fault.SENDER: "554 Message rejected: Email address is not verified.",
    Fault.TOO_LARGE: "552 5.3.4 Message too big",
    Fault.UNKNOWN: "554 Transaction failed",
}


class SmtpBackend(Backend):
    def __init__(self, server):
        self.server = server
        server.on("dot", "250 2.0.0 Ok: queued as 4XhT0k")

    def fields(self):
        return self.server.fields(connections=4)

    def arrivals(self):
        return [Arrival.from_bytes(m.recipients, m.data, "4XhT0k") for m in self.server.messages]

    def refuse_account(self):
        self.server.on("auth", f"535 5.7.8 {LOGIN[1]} is wrong")

    def refuse_mailbox(self, address):
        self.server.on("rcpt", lambda to: "550 5.1.1 Unknown" if to == address else None)

    def throttle(self):
        self.server.on("dot", "454 Throttling failure: Maximum sending rate exceeded", times=1)

    def refuse_next(self, fault):
        if fault in REFUSALS:
            self.server.on("dot", REFUSALS[fault], times=1)
        return fault in REFUSALS

    def lose_reply(self):
        self.server.on("dot", DROP, times=1)

    def stop(self):
        self.server.stop()


@pytest.fixture
def backend(serve):
    return SmtpBackend(serve(tls="starttls", login=LOGIN))


class TestSmtp(ProviderConformance):
    pass


async def ignores_the_lease(send, mail):
    return await send(dataclasses.replace(mail, handing_over=lambda: None))


async def retries(send, mail):
    results = await send(mail)
    return await send(mail) if any(result.fault for result in results.values()) else results


async def mails_the_headers(send, mail):
    everyone = tuple(address.mailbox for address in mail.message.to)
    return await send(dataclasses.replace(mail, recipients=everyone))


async def drops_the_id(send, mail):
    return {to: Result(result.reply, result.fault) for to, result in (await send(mail)).items()}


async def blames_the_message(send, mail):
    return mail.for_all(Result("413", Fault.MESSAGE_FOR_GOOD))


async def shows_the_password(send, mail):
    return mail.for_all(Result(f"535 {LOGIN[1]}", Fault.PROVIDER))


@pytest.mark.parametrize(
    ("flaw", "caught_by"),
    [
        (ignores_the_lease, "test_nothing_is_sent_once_handing_over_raises"),
        (retries, "test_throttling_is_reported_and_not_retried"),
        (retries, "test_a_lost_reply_is_unconfirmed_and_not_repeated"),
        (mails_the_headers, "test_a_retry_goes_only_to_those_still_waiting"),
        (mails_the_headers, "test_a_blind_copy_is_delivered"),
        (drops_the_id, "test_the_services_id_for_a_message_is_passed_on"),
        (blames_the_message, "test_a_refusal_that_another_provider_may_not_share_says_so"),
        (shows_the_password, "test_a_secret_that_the_service_echoes_is_hidden"),
    ],
)
def test_the_suite_catches_a_flawed_provider(backend, monkeypatch, flaw, caught_by):
    send = SmtpProvider.send
    monkeypatch.setattr(SmtpProvider, "send", lambda self, mail: flaw(send.__get__(self), mail))
    with pytest.raises(AssertionError):
        getattr(ProviderConformance(), caught_by)(backend)
