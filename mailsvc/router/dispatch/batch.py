"""Decides a batch that is due: which of its deliveries go now, and which wait or are skipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from mailsvc.model.rates import Rate
from mailsvc.queue.queries import jobs
from mailsvc.router.decision import Decision, combine_decisions
from mailsvc.router.digests.windows import Window, insert_windows, new_window, windows_of
from mailsvc.router.dispatch import queries
from mailsvc.router.dispatch.queries import DeliveryGroup
from mailsvc.router.limits.definition import LimitMark, Usage
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.status import DeliveryStatus, skipped_columns
from mailsvc.store.transaction import now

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
    #: What is deferred, over a limit or skipped.
    held: Sequence[tuple[DeliveryGroup, Decision]]
    #: The highest id among the deliveries that were decided.
    last_id: int
    #: The limits against which `to_send` has yet to be counted.
    limits: frozenset[Rate] = frozenset()

    @property
    def involves_limit(self) -> bool:
        """Whether any of it is to be counted or folded, which needs the recipient locked."""
        return bool(self.limits) or any(decision.is_overflow for _, decision in self.held)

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
    load_usage: Callable[[], Usage] | None = None,
) -> DeliveryBatch:
    """Limits are judged only with `load_usage`, which is called only if one applies."""
    decisions, limits = [], {}
    for group in groups:
        asked = (recipient, channel, group.category, instant)
        decision = planner.decide_when_due(*asked)
        if decision.limit and load_usage and not group.has_limit_mark:
            limits[group] = decision.limit
            decision = planner.decide_when_due(*asked, load_usage())
        decisions.append(decision)
    staying = [decision for decision in decisions if decision.action in ("send", "defer")]
    if staying and not window:
        # An earlier attempt may have reached some addresses, so do not split the message.
        shared = combine_decisions(staying)
        decisions = [shared if decision in staying else decision for decision in decisions]
    decided = list(zip(groups, decisions, strict=True))
    to_send = [group for group, decision in decided if decision.action == "send"]
    held = [(group, decision) for group, decision in decided if decision.action != "send"]
    last_id = max((group.last_id for group in groups), default=0)
    to_count = frozenset(limits[group] for group in to_send if group in limits)
    return DeliveryBatch(id, channel, recipient, window, to_send, held, last_id, to_count)


def skip_group(conn: Connection, group: DeliveryGroup, reason: str) -> None:
    """Marks the deliveries skipped, and takes them out of their batch."""
    queries.update_groups(conn, [group], DeliveryStatus.SKIPPED, **skipped_columns(reason))


def record_held(conn: Connection, batch: DeliveryBatch) -> int | None:
    """Stores what is held. Returns when the first deferred delivery may go, if any."""
    for group, decision in batch.held:
        if decision.action == "skip":
            skip_group(conn, group, decision.reason)
            continue
        if decision.is_overflow:
            _move_to_overflow(conn, group, batch.channel, decision)
            continue
        changes: dict[str, Any] = {"deliver_at": decision.deliver_at}
        if group.decision != "digest":
            changes |= {"decision": decision.action, "reason": decision.reason}
        queries.update_groups(conn, [group], DeliveryStatus.WAITING, **changes)
    deferred = (decision for _, decision in batch.held if decision.action == "defer")
    return min((each.deliver_at for each in deferred if each.deliver_at), default=None)


def _move_to_overflow(
    conn: Connection, group: DeliveryGroup, channel: str, decision: Decision
) -> None:
    assert decision.schedule
    destination = group.destination_on(channel)
    theirs = {(w.destination, w.schedule_key): w for w in windows_of(conn, [group.recipient_id])}
    if not (window := theirs.get((destination, decision.schedule.key))):
        window, job = new_window(destination, decision, now(conn))
        insert_windows(conn, [window])
        jobs.publish(conn, [job])
    queries.update_groups(
        conn,
        [group],
        DeliveryStatus.WAITING,
        decision=decision.action,
        reason=decision.reason,
        deliver_at=decision.deliver_at,
        bundle_id=window.bundle_id,
        limit_mark=LimitMark.OVERFLOW.value,
    )
