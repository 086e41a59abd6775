"""The exit statuses of `mailsvc send`, and its words for what became of an email."""

from collections.abc import Collection

from mailsvc.service.session_progress import DROPPED

EXIT_OK, EXIT_FAILED, EXIT_QUEUED, EXIT_WITHHELD = 0, 1, 3, 4

#: By the status that `reported_status` gives.
WORDS = {
    "sent": "sent",
    "queued": "queued, not sent yet",
    "failed": "failed",
    "suppressed": "suppressed, not sent",
    "canceled": "canceled, not sent",
    DROPPED: "not sent, because the provider only logs",
}
NEEDS_A_WORKER = "Queued mail is stored, and goes while `mailsvc serve` or `mailsvc worker` runs."
MAY_HAVE_ARRIVED = "The provider was given it and never answered, so it may have arrived."
PAUSED = "The queue is paused: `mailsvc queue resume` releases it."


def exit_status(statuses: Collection[str], *, queue_only: bool) -> int:
    if "failed" in statuses:
        return EXIT_FAILED
    if "queued" in statuses and not queue_only:
        return EXIT_QUEUED
    return EXIT_WITHHELD if set(statuses) - {"sent", "queued"} else EXIT_OK
