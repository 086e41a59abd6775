"""Decides a batch that is due: which of its deliveries go now, are deferred or are skipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from mailsvc.router.decision import Decision, combine_decisions
from mailsvc.router.digests.windows import Window
from mailsvc.router.dispatch import queries
from mailsvc.router.dispatch.queries import DeliveryGroup
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.status import DeliveryStatus

#: A batch with more deliveries than this is written off the event loop.
_LARGE_BATCH = 500


@dataclass(frozen=True, slots=True)
class DeliveryBatch:
    """A batch's deliveries, divided by what was decided for them at one instant."""

    id: str
    channel: str
    #: None if the recipient has been deleted.
    recipient: Recipient | None
    #: Set if the batch is a digest window that is still open.
    window: Window | None
    #: What is to be sent now.
    to_send: Sequence[DeliveryGroup]
    #: What is deferred or skipped.
    held: Sequence[tuple[DeliveryGroup, Decision]]
    #: The highest id among the deliveries that were decided.
    last_id: int

    @property
    def groups(self) -> list[DeliveryGroup]:
        return [*self.to_send, *(group for group, _ in self.held)]

    @property
    def is_large(self) -> bool:
        return sum(group.size for group in self.groups) > _LARGE_BATCH


def decide_batch(
    planner: Planner,
    id: str,
    channel: str,
    groups: Sequence[DeliveryGroup],
    recipient: Recipient | None,
    window: Window | None,
    instant: int,
) -> DeliveryBatch:
    decisions = [
        planner.decide_when_due(recipient, channel, group.topic, group.severity, instant)
        for group in groups
    ]
    if decisions and not window:
        # An earlier attempt may have reached some addresses, so do not split the message.
        shared = combine_decisions(decisions)
        decisions = [decision if decision.action == "skip" else shared for decision in decisions]
    decided = list(zip(groups, decisions, strict=True))
    to_send = [group for group, decision in decided if decision.action == "send"]
    held = [(group, decision) for group, decision in decided if decision.action != "send"]
    last_id = max((group.last_id for group in groups), default=0)
    return DeliveryBatch(id, channel, recipient, window, to_send, held, last_id)


def skip_group(conn: Connection, group: DeliveryGroup, reason: str) -> None:
    """Marks the deliveries skipped, and takes them out of their batch."""
    cleared: dict[str, Any] = dict.fromkeys(("bundle_id", "deliver_at", "error"))
    queries.update_groups(
        conn, [group], DeliveryStatus.SKIPPED, decision="skip", reason=reason, **cleared
    )


def record_held(conn: Connection, batch: DeliveryBatch) -> int | None:
    """Stores the skips and deferrals. Returns when the first deferred delivery may go, if any."""
    for group, decision in batch.held:
        if decision.action == "skip":
            skip_group(conn, group, decision.reason)
            continue
        changes: dict[str, Any] = {"deliver_at": decision.deliver_at}
        if group.decision != "digest":
            changes |= {"decision": decision.action, "reason": decision.reason}
        queries.update_groups(conn, [group], DeliveryStatus.WAITING, **changes)
    return min((d.deliver_at for _, d in batch.held if d.deliver_at is not None), default=None)
