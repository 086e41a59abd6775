"""The SMTP reply for each way in which a message can be turned away."""

import logging
import re

from mailsvc.model import limits
from mailsvc.model.errors import (
    AccessError,
    DeliveryError,
    InvalidRequestError,
    MailError,
    RateLimitError,
    StoreError,
)
from mailsvc.model.logs import log

#: RFC 5321 §4.5.3.1.5: a reply line has at most 512 octets, with its CRLF.
_LINE = 510
_UNPRINTABLE = re.compile(r"[^ -~]")


class RefusedError(Exception):
    """Its one argument is the whole reply."""


def too_large() -> RefusedError:
    return RefusedError(f"552 5.3.4 A message may be at most {limits.REQUEST_BYTES >> 20} MB")


def reply_for(error: Exception) -> str:
    """An error that is not the client's fault is a 4xx, so that the client tries again later."""
    match error:
        case RefusedError():
            reply = str(error)
        case DeliveryError():
            # It is stored, and can be replayed. A client that tried again would store another.
            reply = f"554 5.0.0 {error.message}"
        case InvalidRequestError():
            reply = f"554 5.6.0 {error.message}"
        case AccessError():
            reply = f"530 5.7.0 {error.message}"
        case RateLimitError():
            reply = f"451 4.7.0 {error.message}"
        case StoreError():
            log(logging.WARNING, "SMTP message not stored", error=error.cause)
            reply = "451 4.3.0 The message could not be stored; try again later"
        case MailError():
            reply = f"451 4.3.5 {error.message}"
        case _:
            log(logging.ERROR, "SMTP command raised", trace=True)
            reply = "451 4.3.0 An internal error occurred; see the service's log"
    return _UNPRINTABLE.sub("?", reply.encode("ascii", "backslashreplace").decode()[:_LINE])
