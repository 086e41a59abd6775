"""Counts failed sign-ins by address.

Only failures are ever refused: behind a proxy everyone may share one address, and a stranger's
guesses must not keep the operator out.
"""

from mailsvc.model.clock import MINUTE, SECOND, Clock
from mailsvc.model.errors import RateLimitError

FAILURES_A_MINUTE = 5
_MAX_ADDRESSES = 1000


class Throttle:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        #: When each address's minute ends, and its failures in it.
        self._failures: dict[str, tuple[int, int]] = {}

    def count_failure(self, address: str) -> None:
        """Raises `RateLimitError` once the address has failed too often."""
        now = self._clock.monotonic()
        until, count = self._failures.pop(address, (now, 0))
        if until <= now:
            until, count = now + MINUTE, 0
        if len(self._failures) >= _MAX_ADDRESSES:
            del self._failures[next(iter(self._failures))]
        self._failures[address] = (until, count + 1)
        if count >= FAILURES_A_MINUTE:
            wait = -((now - until) // SECOND)
            raise RateLimitError(
                f"key: too many wrong keys have come from your address; wait {wait} s",
                retry_after=wait,
            )
