"""The failure policy: whether each kind of fault means retry, failover, failure or suppression."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from mailsvc.delivery.queries import Email, EnvelopeRecipient
from mailsvc.delivery.status import describe_recipients
from mailsvc.model.emails import HANDED_OVER, RecipientStatus
from mailsvc.providers.contract import Fault, Result
from mailsvc.providers.suspicion import Diagnosis, Verdict
from mailsvc.queue.handler import Dead, Done, Outcome, Retry, Wait
from mailsvc.queue.runner import backoff

MOST_UNCONFIRMED = 3


@dataclass(frozen=True, slots=True)
class Consequence:
    #: The recipient's status if no other provider takes the message.
    status: RecipientStatus
    fails_over: bool = False
    suppresses: bool = False


_PENDING, _FAILED = RecipientStatus.PENDING, RecipientStatus.FAILED
CONSEQUENCES: dict[Fault | None, Consequence] = {
    None: Consequence(RecipientStatus.SENT),
    Fault.PROVIDER: Consequence(_PENDING, fails_over=True),
    Fault.THROTTLED: Consequence(_PENDING, fails_over=True),
    Fault.QUOTA: Consequence(_PENDING, fails_over=True),
    Fault.SENDER: Consequence(_FAILED, fails_over=True),
    Fault.TOO_LARGE: Consequence(_FAILED, fails_over=True),
    Fault.UNSUPPORTED: Consequence(_FAILED, fails_over=True),
    Fault.UNKNOWN: Consequence(_FAILED, fails_over=True),
    # The attempt has already split the recipients as far as it could.
    Fault.TOO_MANY_RECIPIENTS: Consequence(_PENDING, fails_over=True),
    Fault.MESSAGE_FOR_NOW: Consequence(_PENDING),
    Fault.MESSAGE_FOR_GOOD: Consequence(_FAILED),
    Fault.RECIPIENT_FOR_NOW: Consequence(_PENDING),
    Fault.RECIPIENT_FOR_GOOD: Consequence(_FAILED),
    Fault.NO_SUCH_MAILBOX: Consequence(_FAILED, suppresses=True),
    # It may have arrived, so another provider would make a second copy likely.
    Fault.UNCONFIRMED: Consequence(_PENDING),
}
#: One provider's refusal for good. The mail waits if another that may take it is unavailable.
_REFUSED_HERE = (Fault.SENDER, Fault.TOO_LARGE, Fault.UNSUPPORTED, Fault.UNKNOWN)
_BREAKER_FAULTS = (Fault.PROVIDER, Fault.THROTTLED, Fault.QUOTA, Fault.MESSAGE_FOR_NOW)


@dataclass(slots=True)
class AttemptReport:
    """What one attempt found out."""

    #: As they were when the attempt began.
    email: Email
    recipients: list[EnvelopeRecipient]
    #: The latest provider result for each address.
    results: dict[str, Result] = field(default_factory=dict)
    #: Each provider that was tried, with its reply.
    tries: list[tuple[str, str]] = field(default_factory=list)
    #: Each (provider, its id for the message), in the order they were given.
    ids: list[tuple[str, str]] = field(default_factory=list)
    #: When each provider that was tried will next take a message.
    probes_at: list[int] = field(default_factory=list)
    #: The DKIM header that went to the last provider that took the message, or may have.
    signature: bytes | None = None
    #: Whether a provider that might still take the message was unavailable or was skipped.
    has_fallback: bool = False
    #: The attempt spends no retry if every temporary fault opened a breaker or found it open.
    spends_no_retry: bool = True
    #: Why the attempt ended without a provider's reply, if it did.
    interruption: str | None = None
    unconfirmed: bool = False
    #: Whether a provider refused or deferred it in a way that holds back no other mail.
    backs_off: bool = False
    #: What the providers' answers showed about their accounts.
    verdicts: list[Verdict] = field(default_factory=list)

    def add(
        self,
        provider: str,
        results: dict[str, Result],
        *,
        probe_at: int | None,
        verdict: Verdict | None = None,
    ) -> None:
        diagnosis = verdict.diagnosis if verdict else None
        if verdict:
            self.verdicts.append(verdict)
        if diagnosis is Diagnosis.DEFERRING:
            # So many recipients are not all at fault, so the next provider may have these.
            results = {to: Result(r.reply, Fault.PROVIDER, r.stage) for to, r in results.items()}
        self.results |= results
        self.probes_at.append(probe_at or 0)
        self.tries.append((provider, _summary(results)))
        for result in results.values():
            fault = result.fault
            if (id := result.provider_message_id) and (provider, id) not in self.ids:
                self.ids.append((provider, id))
            self.unconfirmed |= fault is Fault.UNCONFIRMED
            if diagnosis is Diagnosis.DEFERRING:
                self.has_fallback = self.backs_off = True
            elif fault is Fault.UNKNOWN and diagnosis in (Diagnosis.SUSPECTED, Diagnosis.HELD):
                self.has_fallback = True
            elif fault in _REFUSED_HERE:
                self.backs_off = True
            elif CONSEQUENCES[fault].status is _PENDING:
                self.has_fallback |= CONSEQUENCES[fault].fails_over
                self.spends_no_retry &= probe_at is not None and fault in _BREAKER_FAULTS

    @property
    def is_at_fault(self) -> bool:
        """Whether a provider that is known to work has refused this message."""
        return any(verdict.diagnosis is Diagnosis.EXCUSED for verdict in self.verdicts)

    def to_offer(self) -> tuple[str, ...]:
        """The addresses for the next provider."""
        return tuple(
            r.address
            for r in self.recipients
            if r.status == _PENDING
            and (r.address not in self.results or self._consequence(r.address).fails_over)
        )

    def main_id(self) -> tuple[str, str] | None:
        """The one of `ids` that the attempt shows: the first from its last provider."""
        return next((given for given in self.ids if given[0] == self.tries[-1][0]), None)

    def dead_mailboxes(self) -> list[tuple[str, str]]:
        return [(a, r.reply) for a, r in self.results.items() if self._consequence(a).suppresses]

    def recipients_after(self) -> list[EnvelopeRecipient]:
        return [self._after(recipient) for recipient in self.recipients]

    def outcome(self, now: int) -> Outcome:
        after = self.recipients_after()
        pending = [r for r in after if r.status == _PENDING]
        if not pending:
            reached = any(r.status in HANDED_OVER for r in after)
            return Done(self) if reached else Dead(describe_recipients(after) or "", self)
        error = self.interruption or describe_recipients(pending) or ""
        if self.unconfirmed and self.email.unconfirmed + 1 >= MOST_UNCONFIRMED:
            return Dead(f"{MOST_UNCONFIRMED} attempts were unconfirmed; the last: {error}", self)
        if self.unconfirmed or not self.spends_no_retry:
            return Retry(error, detail=self)
        if self.backs_off:
            # No breaker has opened, so back off here to avoid a tight loop.
            return Wait(now + backoff(self.email.attempt_count), error, self)
        # Wait until the provider's next probe, so that a different message is used as the probe.
        return Wait(max(now, min(self.probes_at, default=0)), error, self)

    def attempt_outcome(self, after: list[EnvelopeRecipient]) -> str:
        """The attempt's outcome as the timeline shows it."""
        if self.unconfirmed:
            return "unconfirmed"
        taken = [result.fault is None for result in self.results.values()]
        if any(taken):
            return "sent" if all(taken) else "partial"
        return "deferred" if any(r.status == _PENDING for r in after) else "failed"

    def _consequence(self, address: str) -> Consequence:
        return CONSEQUENCES[self.results[address].fault]

    def _after(self, recipient: EnvelopeRecipient) -> EnvelopeRecipient:
        if (result := self.results.get(recipient.address)) is None:
            return recipient
        status = CONSEQUENCES[result.fault].status
        if result.fault in _REFUSED_HERE and self.has_fallback:
            status = _PENDING
        return replace(recipient, status=status.value, reply=result.reply)


def _summary(results: dict[str, Result]) -> str:
    replies = dict.fromkeys(result.reply for result in results.values())
    if len(replies) == 1:
        return next(iter(replies))
    return "; ".join(f"{address}: {result.reply}" for address, result in results.items())[:4000]
