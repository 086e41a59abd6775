"""The states of a delivery: one notification, for one recipient, on one channel.

waiting <--> queued --> sent --(its email bounces)--> failed --(replay)--> queued
   \\___________\\______> sent, failed, skipped, canceled or suppressed
"""

from collections.abc import Mapping
from enum import StrEnum


class DeliveryStatus(StrEnum):
    """As stored. Callers also see `sending`, which is read from the email."""

    SKIPPED = "skipped"
    #: For a digest's window or for the end of quiet hours.
    WAITING = "waiting"
    QUEUED = "queued"
    SENT = "sent"
    FAILED = "failed"
    CANCELED = "canceled"
    SUPPRESSED = "suppressed"


#: What each status may become. Unfinished work keeps its status when only its plan changes.
MOVES: Mapping[DeliveryStatus, frozenset[DeliveryStatus]] = {
    DeliveryStatus.WAITING: frozenset(DeliveryStatus),
    DeliveryStatus.QUEUED: frozenset(DeliveryStatus),
    DeliveryStatus.SENT: frozenset({DeliveryStatus.FAILED}),
    DeliveryStatus.FAILED: frozenset({DeliveryStatus.QUEUED}),
}
