"""Decides whether an unknown refusal is the fault of the provider's account or of the message.

The same unknown refusal for five messages in a row starts a hold: the provider's waiting mail is
kept back, and one message at a time is let through as a probe. Any message that gets through
releases the hold. That shows the account works, so the same refusal now fails the held mail.

Holds are stored, so that every process obeys them. The counts and the probes' times are each
process's own, on the monotonic clock.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.providers.contract import Fault, Result

REFUSALS_TO_HOLD = 5
DEFERRALS_TO_BLAME = 10
HOLD_HINT = (
    f"{REFUSALS_TO_HOLD} messages in a row got the same refusal, so waiting mail is held until "
    "one gets through. Check the account with the provider. If only that mail is at fault, a test "
    "mail releases it, and it then fails."
)
_DEFERRAL_HINT = (
    f"It has deferred every recipient of {DEFERRALS_TO_BLAME} or more messages in a row. They are "
    "tried again until they expire. Check the server, or the account with the provider."
)
_LONGEST_WAIT = MINUTE
_CODES = re.compile(r"[0-9]{3}(?: #?[0-9]\.[0-9]{1,3}\.[0-9]{1,3})?")
#: Ids, times, addresses and links differ between replies that say the same.
_VARYING = re.compile(r"[0-9@/]|[a-z][A-Z].*[a-z][A-Z].*[a-z][A-Z]")
_WORDS = re.compile(r"""[^\s"',;{}]+""")
_ABOUT_A_MAILBOX = re.compile(r"4[0-9]{2} #?4\.2\.")  # RFC 3463 §3.3


@dataclass(frozen=True, slots=True)
class Hold:
    """A row of `mailsvc_provider_holds`, where its fields are explained."""

    refusals: tuple[str, ...]
    reply: str | None
    since: int
    priority: int
    last_job: int
    released: bool = False


class Diagnosis(Enum):
    #: The refusal that starts a hold.
    SUSPECTED = auto()
    #: A refusal during a hold, after which the message stays queued.
    HELD = auto()
    #: A refusal of mail that was released, so it is about the message.
    EXCUSED = auto()
    #: A message got through during a hold.
    WORKS = auto()
    #: A provider that works has refused the same message, so this provider's hold is dropped.
    UNFOUNDED = auto()
    #: Every recipient was deferred, as for many messages before.
    DEFERRING = auto()


class Verdict(NamedTuple):
    provider: str
    diagnosis: Diagnosis
    reply: str
    #: The hold that was in force when the offer began.
    hold: Hold | None


class Offered(NamedTuple):
    """The message that was offered to the provider."""

    email_id: str
    job_id: int
    #: Whether it was among the held mail.
    is_held: bool
    #: Whether an earlier provider's refusal of it, in this attempt, was `EXCUSED`.
    is_at_fault: bool


def fingerprint(reply: str) -> str:
    """The same for two replies with the same codes and words."""
    codes = _CODES.match(reply)
    words = [word for word in _WORDS.findall(reply) if not _VARYING.search(word)]
    return hashlib.sha256(" ".join([codes[0] if codes else "", *words]).encode()).hexdigest()[:16]


class Suspicion:
    """Counts one provider's unknown refusals and deferrals in this process, and times probes."""

    def __init__(self) -> None:
        #: The hold that is in force.
        self.hold: Hold | None = None
        #: The reply to show, while the provider defers everything.
        self.deferral: Result | None = None
        self._released: Hold | None = None
        self._refusal = ""
        self._refused: set[str] = set()
        self._deferred: set[object] = set()
        self._probe_at = 0
        self._probing = False
        self._wait = SECOND

    def use(self, stored: Hold | None, now: int) -> None:
        if stored != (self.hold or self._released):
            is_released = stored and stored.released
            self.hold, self._released = (None, stored) if is_released else (stored, None)
            self._refused.clear()
            self._wait, self._probe_at = SECOND, now + SECOND

    def ready_at(self) -> int | None:
        """When held mail may next go. None while a probe is under way."""
        if self.hold is None:
            return 0
        return None if self._probing else self._probe_at

    @property
    def wait(self) -> int:
        """The time between probes."""
        return self._wait

    def admit(self) -> bool:
        """Lets a held message through, and returns whether it is a probe."""
        self._probing |= self.hold is not None
        return self.hold is not None

    def end_probe(self, now: int, *, was_sent: bool) -> None:
        self._probing = False
        if was_sent:
            self._wait = min(self._wait * 2, _LONGEST_WAIT)
            self._probe_at = now + self._wait

    def forget(self) -> None:
        """Resets the counts, because a message has got through."""
        self._refused.clear()
        self._deferred.clear()
        self.deferral = None

    def judge(
        self, offered: Offered, results: Mapping[str, Result], hold: Hold | None
    ) -> tuple[Diagnosis, str] | None:
        """What the provider's answers to one attempt show, with the reply that shows it.

        `hold` is the one in force when the offer began, so that a late success does not release
        a hold that began after the message was offered.
        """
        is_taken = False
        for result in results.values():
            if result.fault is Fault.UNKNOWN:
                diagnosis = self._refused_unknown(offered, fingerprint(result.reply))
                return (diagnosis, result.reply) if diagnosis else None
            is_taken |= result.fault is None
        if is_taken:
            self.forget()
            return (Diagnosis.WORKS, "") if hold else None
        if all(result.fault is Fault.RECIPIENT_FOR_NOW for result in results.values()):
            return self._deferred_whole(offered, results)
        return None

    def _refused_unknown(self, offered: Offered, refusal: str) -> Diagnosis | None:
        hold, released = self.hold, self._released
        if released and refusal in released.refusals and offered.job_id <= released.last_job:
            return Diagnosis.EXCUSED
        if offered.is_at_fault:
            return Diagnosis.UNFOUNDED if hold and refusal in hold.refusals else None
        if hold and (offered.is_held or refusal in hold.refusals):
            return Diagnosis.HELD
        if refusal != self._refusal:
            self._refusal, self._refused = refusal, set()
        if len(self._refused) < REFUSALS_TO_HOLD:
            self._refused.add(offered.email_id)
        return Diagnosis.SUSPECTED if len(self._refused) == REFUSALS_TO_HOLD else None

    def _deferred_whole(
        self, offered: Offered, results: Mapping[str, Result]
    ) -> tuple[Diagnosis, str] | None:
        first = next(iter(results.values()))
        if self.deferral is None:
            # One full mailbox counts once, however much mail it is sent.
            is_mailbox = _ABOUT_A_MAILBOX.match(first.reply)
            self._deferred.add(tuple(results) if is_mailbox else offered.email_id)
            if len(self._deferred) < DEFERRALS_TO_BLAME:
                return None
            self.deferral = replace(first, hint=_DEFERRAL_HINT)
        return Diagnosis.DEFERRING, first.reply
