"""Reads a server's own id for a message from its reply to the final dot.

No RFC gives it a form, so these are the wordings of the common servers. Mailgun's
("Great success") has no id.
"""

import re

_ID = r"([\w.+=/@$%-]{4,})"
_WORDINGS = re.compile(
    "|".join(
        (
            # Postfix, SendGrid, Postmark and Brevo; Yandex names its host in between.
            rf"queued (?:on \S+ )?as <?{_ID}",
            # Exim.
            rf"\bid={_ID}",
            # Amazon SES. The digit tells an id from a word.
            r"^ok ((?=\S*\d)[\w-]{8,})$",
            # Gmail, after a timestamp.
            rf"^2\.0\.0 ok +\d+ {_ID} - gsmtp",
            # Microsoft 365 and Exchange: the Message-ID that the message now has.
            rf"^2\.[06]\.0 (?:ok )?<{_ID}>",
            # Sendmail and OpenSMTPD.
            rf"^2\.0\.0:? {_ID} message accepted for delivery",
            # A UUID, alone or in brackets, as from Haraka.
            r"(?:^|[ (])([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:\.\d+)?)\)?$",
        )
    ),
    re.IGNORECASE | re.ASCII,
)


def read_queue_id(text: str) -> str | None:
    """`text` is what follows the code 250."""
    found = _WORDINGS.search(text)
    return found[found.lastindex or 0].rstrip(".") if found else None
