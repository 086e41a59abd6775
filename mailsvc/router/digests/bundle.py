"""A bundle that has come due: which of its items go now, and what becomes of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.model.deliveries import DeliveryStatus
from mailsvc.model.emails import Priority
from mailsvc.model.ids import new_id
from mailsvc.queue.handler import Done, Outcome, Wait
from mailsvc.queue.queries.jobs import NewJob
from mailsvc.router.decision import Decision
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.gate import together
from mailsvc.router.jobs import bundle_job
from mailsvc.router.planning import Planner
from mailsvc.router.queries import bundles
from mailsvc.router.queries.bundles import DeliveryGroup, Window
from mailsvc.router.recipients.preferences import ANY
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.store.transaction import now
from mailsvc.templating.locales import time_zone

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
    bundles.update_groups(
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
        bundles.update_groups(conn, [group], DeliveryStatus.WAITING, **changes)
    return min((d.deliver_at for _, d in bundle.held if d.deliver_at is not None), default=None)


def settle_rest(conn: Connection, planner: Planner, bundle: Bundle) -> Outcome:
    """Once what was going has left: ends the bundle, or keeps it for what is still in it.

    For a window, the caller has locked the recipient.
    """
    free_at = record_held(conn, bundle)
    if bundle.window is None:
        return Done() if free_at is None else Wait(free_at)
    late = bundles.load_groups(conn, [bundle.id], after=bundle.last_id)[bundle.id]
    if free_at is None and not late:
        bundles.delete_window(conn, bundle.id)
        return Done()
    # What raced with the close, or must wait for quiet hours, starts the next window.
    closes_at = next_close(planner, bundle.person, bundle.window, now(conn))
    if free_at is not None:
        closes_at = min(closes_at, free_at) if _quiet_by_topic(bundle.person) else free_at
    bundles.move_close(conn, bundle.id, closes_at)
    for group in late:
        then = planner.when_due(
            bundle.person, bundle.channel, group.topic, group.severity, closes_at
        )
        instant = then.deliver_at or closes_at
        bundles.update_groups(
            conn, [group], DeliveryStatus.WAITING, after=bundle.last_id, deliver_at=instant
        )
    return Wait(closes_at)


def open_window(to: str, channel: str, decision: Decision, instant: int) -> tuple[Window, NewJob]:
    """The window for a `digest` decision, and the job that closes it. The caller stores both."""
    schedule, closes_at, id = decision.schedule, decision.closes_at, new_id(instant)
    assert schedule and closes_at
    written = msgspec.json.encode(schedule.to_json()).decode()
    window = Window(id, to, channel, schedule.key, written, closes_at)
    return window, bundle_job(channel, id, Priority.BULK, closes_at)


def next_close(planner: Planner, person: Recipient | None, window: Window, instant: int) -> int:
    schedule = parse_schedule(msgspec.json.decode(window.schedule), "digest")
    assert isinstance(schedule, DigestSchedule)
    zone = planner.people.contact(person).timezone if person else "UTC"
    return schedule.next_close(instant, time_zone(zone))


def _quiet_by_topic(person: Recipient | None) -> bool:
    """Whether an item that joins later might be free to go while these are not."""
    return bool(person and any(rule.quiet_hours and rule.topic != ANY for rule in person.rules))
