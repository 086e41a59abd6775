"""What to tell a Resend client that asks for a part of Resend which mailsvc lacks."""

import re

_AUDIENCES = "keep people in /recipients, and write to groups with POST /notifications"
#: The start of a path, what Resend calls that part, and what to do instead.
_GAPS = (
    ("domains", "domains", "verify a domain with your provider, or sign with `mailsvc dkim`"),
    ("audiences|segments|contacts|contact-properties", "contacts and segments", _AUDIENCES),
    ("broadcasts", "broadcasts", _AUDIENCES),
    ("automations|events", "automations", "call POST /emails or POST /notifications"),
    ("topics", "topics", "mailsvc's own are saved with PUT /topics/{name}"),
    ("templates", "template editing", "save a Jinja template with PUT /templates/{name}"),
    ("inboxes|emails/receiving", "receiving", "mailsvc only sends"),
    ("emails/metrics|usage", "metrics and usage", "read GET /metrics"),
    ("emails/[^/]+/share", "sharing", "download the message with GET /emails/{id}/raw"),
    ("logs", "request logs", "read an email's attempts with GET /emails/{id}"),
    ("oauth", "OAuth", "make a key with POST /api-keys"),
    ("webhooks/[^/]+/events", "webhook event history", "GET /queue/failed lists what failed"),
)


def explain_gap(path: str) -> str | None:
    """Explains a path that no route answers, or gives None if it is not one of Resend's."""
    for start, part, instead in _GAPS:
        if re.match(f"/(?:{start})(?:/|$)", path):
            return f"mailsvc does not have Resend's API for {part}; {instead}"
    return None
