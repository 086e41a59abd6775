"""The outcome of one outbound request, and what each HTTP status means for a retry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import StrEnum
from http import HTTPStatus

from mailsvc.model.clock import DAY, SECOND, to_instant

_TEMPORARY = frozenset({408, 409, 423, 425, 429})
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Outcome(StrEnum):
    DELIVERED = "delivered"
    #: Network or TLS trouble, a timeout, 5xx, 408, 409, 423, 425 or 429.
    RETRY = "retry"
    #: Trying again won't help: a refused address, a bad URL, a redirect or any other 4xx.
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Reply:
    outcome: Outcome
    #: One short line, safe to store, show and log: nothing from the URL or the endpoint's text.
    description: str
    #: The HTTP status, if one came.
    status: int | None = None
    #: With RETRY, the milliseconds that the endpoint asked us to wait; at most a day.
    retry_after: int | None = None
    #: Only from `GuardedClient.fetch`, and not safe to show. Names are in lower case.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: Not safe to show as it is: it may repeat the URL.
    body: bytes = field(default=b"", repr=False)


def reply_for_status(status: int, retry_after: str | None, now: int) -> Reply:
    # Our own phrase, because the endpoint's may repeat the URL.
    description = f"HTTP {status} {_PHRASES.get(status, '')}".rstrip()
    if 200 <= status < 300:
        return Reply(Outcome.DELIVERED, description, status)
    if status >= 500 or status in _TEMPORARY:
        return Reply(Outcome.RETRY, description, status, _wait(retry_after or "", now))
    if 300 <= status < 400:
        description += "; redirects are not followed, so save the final URL"
    return Reply(Outcome.REFUSED, description, status)


def _wait(retry_after: str, now: int) -> int | None:
    """RFC 9110 §10.2.3: seconds, or a date."""
    try:
        if retry_after.isdecimal():
            wait = int(retry_after) * SECOND
        else:
            moment = parsedate_to_datetime(retry_after)
            wait = to_instant(moment.replace(tzinfo=moment.tzinfo or UTC)) - now
    except (ValueError, OverflowError):
        return None
    return min(wait, DAY) if wait > 0 else None
