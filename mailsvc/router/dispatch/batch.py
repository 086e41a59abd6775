"""Decides a batch that is due: which of its deliveries go now, are deferred or are skipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from mailsvc.router.decision import Decision, together
from mailsvc.router.digests.windows import Window
from mailsvc.router.dispatch import queries
from mailsvc.router.dispatch.queries import DeliveryGroup
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.status import DeliveryStatus

#: A bundle with more deliveries than this is written off the event loop.
_MANY = 500


@dataclass(frozen=True, slots=True)
class Bundle:
    id: str
    channel: str
    #: None if they have been deleted.
    person: Recipient | None
    #: Set while the bundle still takes items.
    window: Window | None
    #: What is to be sent now.
    going: Sequence[DeliveryGroup]
    #: What is deferred or skipped.
    held: Sequence[tuple[DeliveryGroup, Decision]]
    #: The highest id among the deliveries that were judged.
    last_id: int

    @property
    def groups(self) -> list[DeliveryGroup]:
        return [*self.going, *(group for group, _ in self.held)]

    @property
    def is_large(self) -> bool:
        return sum(group.size for group in self.groups) > _MANY


def judge(
    planner: Planner,
    id: str,
    channel: str,
    groups: Sequence[DeliveryGroup],
    person: Recipient | None,
    window: Window | None,
    instant: int,
) -> Bundle:
    decisions = [planner.when_due(person, channel, s.topic, s.severity, instant) for s in groups]
    if decisions and not window:
        # It may have reached someone already, so it stays one message.
        shared = together(decisions)
        decisions = [decision if decision.action == "skip" else shared for decision in decisions]
    judged = list(zip(groups, decisions, strict=True))
    going = [group for group, decision in judged if decision.action == "send"]
    held = [(group, decision) for group, decision in judged if decision.action != "send"]
    last_id = max((group.last_id for group in groups), default=0)
    return Bundle(id, channel, person, window, going, held, last_id)


def skip(conn: Connection, group: DeliveryGroup, reason: str) -> None:
    """Takes the items out of their bundle for good."""
    cleared: dict[str, Any] = dict.fromkeys(("bundle_id", "deliver_at", "error"))
    queries.update_groups(
        conn, [group], DeliveryStatus.SKIPPED, decision="skip", reason=reason, **cleared
    )


def record_held(conn: Connection, bundle: Bundle) -> int | None:
    """Returns when the first of the deferred items may go."""
    for group, decision in bundle.held:
        if decision.action == "skip":
            skip(conn, group, decision.reason)
            continue
        changes: dict[str, Any] = {"deliver_at": decision.deliver_at}
        if group.decision != "digest":
            changes |= {"decision": decision.action, "reason": decision.reason}
        queries.update_groups(conn, [group], DeliveryStatus.WAITING, **changes)
    return min((d.deliver_at for _, d in bundle.held if d.deliver_at is not None), default=None)
