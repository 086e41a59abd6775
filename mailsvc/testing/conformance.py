"""Tests that every provider kind must pass. It needs pytest, and no pytest plug-in.

Subclass `ProviderConformance` under a name that starts with `Test`, and give it a fixture named
`backend` that yields a `Backend`: a local stand-in for the service that the provider talks to.
"""

import asyncio
import dataclasses
import email
import email.policy
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from uuid import uuid4

from mailsvc.mime.write.message import compose, needs_smtputf8
from mailsvc.model.clock import Clock
from mailsvc.model.message import Address, Attachment, Message
from mailsvc.providers.calling import stored_id
from mailsvc.providers.contract import Fault, Outgoing, Provider, Result
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.spec import create_provider, merge_fields, parse_spec, public_fields

__all__ = ["Arrival", "Backend", "ProviderConformance", "outgoing"]

T = TypeVar("T")

_ADA, _BO, _CY = "ada@example.com", "bo@example.com", "cy@example.com"
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class Arrival:
    """One message as the service took it."""

    #: Who will get it, whatever the headers say.
    recipients: Sequence[str]
    subject: str
    text: str
    #: Each attachment's bytes, by file name.
    attachments: Mapping[str, bytes]
    #: The id that the service gave it, if it gives one.
    id: str | None = None

    @classmethod
    def from_bytes(cls, recipients: Sequence[str], data: bytes, id: str | None = None) -> Self:
        """For a service that takes the message in RFC 5322 form."""
        parsed = email.message_from_bytes(data, policy=email.policy.default)
        body = parsed.get_body(("plain",))
        return cls(
            recipients=recipients,
            subject=str(parsed["Subject"]),
            text=body.get_content().replace("\r\n", "\n") if body else "",
            attachments={str(a.get_filename()): a.get_content() for a in parsed.iter_attachments()},
            id=id,
        )


class Backend(ABC):
    """A new one serves each test. It runs in its own thread or process."""

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """The body of a `PUT /providers/{name}` that reaches it, with `kind` and the secrets."""

    @abstractmethod
    def arrivals(self) -> Sequence[Arrival]:
        """What it has taken so far."""

    @abstractmethod
    def refuse_account(self) -> None:
        """From now on, refuse the credentials, and quote the secret in the refusal."""

    @abstractmethod
    def refuse_mailbox(self, address: str) -> None:
        """From now on, say that this mailbox does not exist, and take the message for the rest."""

    @abstractmethod
    def throttle(self) -> None:
        """Tell the next message, and only that one, to slow down."""

    @abstractmethod
    def lose_reply(self) -> None:
        """Take the next message, then hang up without an answer."""

    @abstractmethod
    def stop(self) -> None:
        """Stop listening."""

    def refuse_next(self, fault: Fault) -> bool:
        """Refuse the next message in words that mean `fault`. False if the service has none."""
        return False


def outgoing(*recipients: str, **content: Any) -> Outgoing:
    """A message ready for `Provider.send`. `content` sets fields of its `Message`."""
    email_id = str(uuid4())
    recipients = recipients or (_ADA,)
    defaults: dict[str, Any] = {
        "sender": Address("shop@example.com", "Shop"),
        "to": tuple(map(Address, recipients)),
        "subject": "Your order",
        "text": "It is on its way.\n",
        "message_id": f"<{email_id}@example.com>",
        "date": Clock().now(),
    }
    message = Message(**(defaults | content))
    return Outgoing(
        id=email_id,
        sender=message.sender.mailbox,
        recipients=recipients,
        message=message,
        data=compose(message),
        ascii_data=compose(message, ascii_only=True) if needs_smtputf8(message) else None,
    )


class _LeaseLostError(Exception):
    pass


class ProviderConformance:
    #: False for a service that takes every address and reports dead mailboxes only later.
    refuses_mailboxes = True
    #: Make it ASCII for a kind that answers `UNSUPPORTED` to any other name for an attachment.
    file_name = "Übersicht.bin"

    def test_what_was_read_can_be_written_back(self, backend: Backend) -> None:
        spec = parse_spec("tested", backend.fields())
        again = parse_spec("tested", merge_fields(spec, public_fields(spec), replace=True))
        _expect(public_fields(again), public_fields(spec))
        assert again.settings == spec.settings, "a secret was lost"

    def test_a_message_arrives_as_written(self, backend: Backend) -> None:
        subject, text, content = "Grüße aus 東京", ".\nZoë\n..\n.end\n", bytes(range(256)) * 40
        file = Attachment(self.file_name, "application/octet-stream", content)
        mail = outgoing(_ADA, _BO, subject=subject, text=text, attachments=(file,))
        _expect(_faults(_send(backend, mail)), {_ADA: None, _BO: None})
        arrived = [
            (sorted(a.recipients), a.subject, a.text, dict(a.attachments))
            for a in backend.arrivals()
        ]
        _expect(arrived, [([_ADA, _BO], subject, text, {file.filename: content})])

    def test_the_services_id_for_a_message_is_passed_on(self, backend: Backend) -> None:
        results = _send(backend, outgoing(_ADA, _BO))
        for arrival in backend.arrivals():
            for to in arrival.recipients if arrival.id else ():
                _expect(stored_id(results[to].provider_message_id), stored_id(arrival.id))

    def test_as_many_recipients_as_the_kind_allows_each_get_it(self, backend: Backend) -> None:
        most = parse_spec("tested", backend.fields()).max_recipients or 3
        first, *others = addresses = [f"reader{number:05}@example.com" for number in range(most)]
        mail = outgoing(*addresses, to=(Address(first),), bcc=tuple(map(Address, others)))
        _expect(_faults(_send(backend, mail)), dict.fromkeys(addresses))
        _expect(_reached(backend), addresses)

    def test_a_refusal_that_another_provider_may_not_share_says_so(self, backend: Backend) -> None:
        for fault in (Fault.SENDER, Fault.TOO_LARGE, Fault.UNSUPPORTED, Fault.UNKNOWN):
            if backend.refuse_next(fault):
                _expect(_faults(_send(backend, outgoing())), {_ADA: fault})
        _expect(_reached(backend), [])

    def test_a_retry_goes_only_to_those_still_waiting(self, backend: Backend) -> None:
        mail = dataclasses.replace(outgoing(_ADA, _BO), recipients=(_BO,))
        _expect(_faults(_send(backend, mail)), {_BO: None})
        _expect(_reached(backend), [_BO])

    def test_a_blind_copy_is_delivered(self, backend: Backend) -> None:
        _send(backend, outgoing(_ADA, _BO, to=(Address(_ADA),), bcc=(Address(_BO),)))
        _expect(_reached(backend), [_ADA, _BO])

    def test_concurrent_messages_each_arrive_once(self, backend: Backend) -> None:
        connections = parse_spec("tested", backend.fields()).connections
        addresses = [f"reader{number:03}@example.com" for number in range(3 * connections)]

        async def send_all(provider: Provider) -> None:
            for start in range(0, len(addresses), connections):
                batch = addresses[start : start + connections]
                results = await asyncio.gather(*(provider.send(outgoing(to)) for to in batch))
                _expect(list(map(_faults, results)), [{to: None} for to in batch])

        _with_provider(backend, send_all)
        _expect(_reached(backend), addresses)

    def test_nothing_is_sent_once_handing_over_raises(self, backend: Backend) -> None:
        def stop() -> None:
            raise _LeaseLostError

        async def send_two(provider: Provider) -> None:
            try:
                await provider.send(dataclasses.replace(outgoing(_ADA), handing_over=stop))
            except _LeaseLostError:
                await provider.send(outgoing(_BO))
            else:
                raise AssertionError("send() must call handing_over() and let its error pass")

        _with_provider(backend, send_two)
        _expect(_reached(backend), [_BO])

    def test_a_dead_mailbox_fails_alone(self, backend: Backend) -> None:
        backend.refuse_mailbox(_BO)
        results = _send(backend, outgoing(_ADA, _BO, _CY))
        fault = Fault.NO_SUCH_MAILBOX if self.refuses_mailboxes else None
        _expect(_faults(results), {_ADA: None, _BO: fault, _CY: None})
        _expect([to for to in _reached(backend) if to != _BO], [_ADA, _CY])

    def test_refused_credentials_are_the_providers_fault(self, backend: Backend) -> None:
        backend.refuse_account()
        results = _send(backend, outgoing(_ADA, _BO))
        _expect(_faults(results), {_ADA: Fault.PROVIDER, _BO: Fault.PROVIDER})
        assert results[_ADA].reply, "the reply is empty"

    def test_a_secret_that_the_service_echoes_is_hidden(self, backend: Backend) -> None:
        spec = parse_spec("tested", backend.fields())
        backend.refuse_account()
        results = [_send(backend, outgoing())[_ADA], _with_provider(backend, lambda p: p.check())]
        shown = " ".join(f"{result.reply} {result.hint}" for result in results if result)
        for setting in find_kind(spec.kind).settings:
            secret = setting.secret and spec.settings[setting.name]
            assert not secret or secret not in shown, f"{setting.name} is shown in a result"

    def test_throttling_is_reported_and_not_retried(self, backend: Backend) -> None:
        backend.throttle()
        _expect(_faults(_send(backend, outgoing())), {_ADA: Fault.THROTTLED})
        _expect(_reached(backend), [])

    def test_a_lost_reply_is_unconfirmed_and_not_repeated(self, backend: Backend) -> None:
        async def send_two(provider: Provider) -> Mapping[str, Result]:
            await provider.send(outgoing(_ADA))
            backend.lose_reply()
            return await provider.send(outgoing(_BO))

        _expect(_faults(_with_provider(backend, send_two)), {_BO: Fault.UNCONFIRMED})
        _expect(_reached(backend), [_ADA, _BO])

    def test_a_service_that_is_down_is_the_providers_fault(self, backend: Backend) -> None:
        backend.stop()
        _expect(_faults(_send(backend, outgoing())), {_ADA: Fault.PROVIDER})

    def test_check_sends_nothing_and_notices_refused_credentials(self, backend: Backend) -> None:
        before = _with_provider(backend, lambda provider: provider.check())
        backend.refuse_account()
        after = _with_provider(backend, lambda provider: provider.check())
        _expect(_reached(backend), [])
        if before is not None:
            _expect((before.fault, after and after.fault), (None, Fault.PROVIDER))


def _with_provider(backend: Backend, work: Callable[[Provider], Awaitable[T]]) -> T:
    async def keep_nothing(name: str, value: str) -> None:
        return None

    async def run() -> T:
        provider = create_provider(parse_spec("tested", backend.fields()), Clock(), keep_nothing)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await work(provider)
        finally:
            await provider.close()

    # With a loop factory, the runner leaves alone the loop that other tests may have set.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(run())


def _send(backend: Backend, mail: Outgoing) -> Mapping[str, Result]:
    return _with_provider(backend, lambda provider: provider.send(mail))


def _faults(results: Mapping[str, Result]) -> dict[str, Fault | None]:
    return {recipient: result.fault for recipient, result in results.items()}


def _reached(backend: Backend) -> list[str]:
    return sorted(to for arrival in backend.arrivals() for to in arrival.recipients)


def _expect(found: object, wanted: object) -> None:
    """pytest explains a failed `assert` only in test files, and this is not one."""
    if found != wanted:
        raise AssertionError(f"expected {wanted!r:.1000}\nbut found {found!r:.1000}")
