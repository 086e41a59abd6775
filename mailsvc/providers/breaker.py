"""The circuit breaker: holds mail back from a failing provider, and probes until it works.

A probe is one real message that is let through. Times are on the monotonic clock.
"""

from collections.abc import Collection

from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.providers.contract import Fault, Result

FAULTS_TO_OPEN = 5
_LONGEST_WAIT = MINUTE
#: Between probes of a provider whose quota is spent, unless it says how long.
_QUOTA_WAIT = 15 * MINUTE
_LONGEST_HOLD = 24 * 60 * MINUTE
#: The faults that count against a provider, worst first.
_COUNTED_FAULTS = (
    Fault.QUOTA,
    Fault.THROTTLED,
    Fault.PROVIDER,
    Fault.UNCONFIRMED,
    Fault.MESSAGE_FOR_NOW,
)


class Breaker:
    def __init__(self) -> None:
        #: The latest result that counted against the provider; None once it works.
        self.last_failure: Result | None = None
        #: False until something has shown whether the provider works.
        self.has_news = False
        self._faults = 0
        self._deferred: set[str] = set()
        self._probe_at: int | None = None
        self._probing = False
        self._wait = SECOND
        #: Whether it is open because the provider asked for a wait (throttling or a spent quota).
        self._asked = False

    @property
    def is_open(self) -> bool:
        return self._probe_at is not None

    def ready_at(self) -> int | None:
        """When a message may next go. None while a probe is under way."""
        return None if self._probing else self._probe_at or 0

    def admit(self) -> bool:
        """Lets a message through, and returns whether it is the probe."""
        self._probing = self.is_open
        return self._probing

    def withdraw(self) -> None:
        """The probe was never sent."""
        self._probing = False

    def record(self, email_id: str, results: Collection[Result], now: int, *, probe: bool) -> None:
        if probe:
            self._probing = False
        if all(result.fault is Fault.UNSUPPORTED for result in results):
            # The plug-in says this by itself, so the provider may not have been asked.
            return
        self.has_news = True
        counted = [result for result in results if result.fault in _COUNTED_FAULTS]
        if not counted or any(result.fault is None for result in results):
            # Mail that was in flight when the provider asked for a wait does not cut it short.
            if probe or not self._asked:
                self.close()
            return
        worst = self.last_failure = min(
            counted, key=lambda result: _COUNTED_FAULTS.index(result.fault)
        )
        if worst.fault is Fault.MESSAGE_FOR_NOW:
            self._deferred.add(email_id)
        else:
            self._faults += 1
        asked = worst.fault in (Fault.QUOTA, Fault.THROTTLED)
        failing = max(self._faults, len(self._deferred)) >= FAULTS_TO_OPEN
        if probe and self.is_open:
            self._wait = min(self._wait * 2, _LONGEST_WAIT)
        if asked or (probe and self.is_open) or (failing and not self.is_open):
            self._asked = asked
            self._probe_at = max(self._probe_at or 0, now + self._wait_after(worst))
            self._deferred.clear()

    def note_failure(self, result: Result) -> None:
        """A test failed. That shows in the provider's health, and holds no mail back."""
        if result.fault in _COUNTED_FAULTS:
            self.has_news, self.last_failure = True, result

    def close(self) -> None:
        self.has_news = True
        self.last_failure = self._probe_at = None
        self._probing = self._asked = False
        self._faults = 0
        self._deferred.clear()
        self._wait = SECOND

    def _wait_after(self, result: Result) -> int:
        if result.retry_after:
            return round(min(max(result.retry_after * SECOND, self._wait), _LONGEST_HOLD))
        return _QUOTA_WAIT if result.fault is Fault.QUOTA else self._wait
