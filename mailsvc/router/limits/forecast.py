"""Works out which waiting messages will be counted against a limit, and when."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.router.decision import Owner, Subject
from mailsvc.router.digests.windows import Window
from mailsvc.router.limits import queries
from mailsvc.router.limits.definition import Expected, Usage
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.steps.queries import load_unfinished
from mailsvc.store.transaction import now

if TYPE_CHECKING:
    from mailsvc.router.planning import Planner

#: How many batches, and how many steps, are looked at for each recipient. With more, a time that is
#: shown may be too early, but the limit still holds.
_MOST_WAITING = 100


def forecast_usages(
    conn: Connection,
    planner: "Planner",
    owners: Collection[Owner],
    recipients: Mapping[str, Recipient],
    windows: Sequence[Window],
    until: int,
) -> dict[Owner, Usage]:
    """What each owner has had, and is expected to have by `until`."""
    expected: dict[Owner, list[Expected]] = {owner: [] for owner in owners}
    for owner, message in (
        *_batches(conn, planner, owners, recipients, windows),
        *_steps(conn, planner, owners, recipients, windows, until),
    ):
        expected[owner].append(message)
    usages = queries.load_usages(conn, owners)
    return {owner: replace(usage, expected=expected[owner]) for owner, usage in usages.items()}


def _batches(
    conn: Connection,
    planner: "Planner",
    owners: Collection[Owner],
    recipients: Mapping[str, Recipient],
    windows: Sequence[Window],
) -> Iterator[tuple[Owner, Expected]]:
    by_id, seen = {window.bundle_id: window for window in windows}, set()
    for row in queries.uncounted_batches(conn, owners, _MOST_WAITING * len(owners)):
        if (owner := Owner(row.recipient_id, row.channel, row.tenant)) not in owners:
            continue
        window = by_id.get(row.bundle_id)
        instant = max(now(conn), window.closes_at if window else 0)
        recipient = recipients.get(owner.recipient_id)
        subject = Subject(row.topic, row.severity, row.tenant)
        plan = planner.decide_when_due(recipient, owner.channel, subject, instant)
        if plan.limit and plan.deliver_at and (row.bundle_id, plan.limit.period) not in seen:
            seen.add((row.bundle_id, plan.limit.period))
            key = window.schedule_key if window else None
            yield owner, Expected(plan.deliver_at, row.id, plan.limit, row.bundle_id, key)


def _steps(
    conn: Connection,
    planner: "Planner",
    owners: Collection[Owner],
    recipients: Mapping[str, Recipient],
    windows: Sequence[Window],
    until: int,
) -> Iterator[tuple[Owner, Expected]]:
    due = queries.uncounted_steps(conn, owners, until, _MOST_WAITING * len(owners))
    closes: dict[Owner, dict[str, int]] = {}
    for each in windows:
        closes.setdefault(each.owner, {})[each.schedule_key] = each.closes_at
    for step in sorted(load_unfinished(conn, due), key=lambda step: (due[step.id], step.id)):
        owner, instant = step.owner, max(now(conn), due[step.id])
        if owner not in owners or planner.why_needless(step, due=True):
            continue
        still_open = {key: at for key, at in closes.get(owner, {}).items() if at >= instant}
        recipient = recipients.get(owner.recipient_id)
        plan = planner.decide_while_waiting(
            recipient, owner.channel, step.subject, instant, still_open
        )
        key = plan.schedule.key if plan.schedule else None
        if key and plan.closes_at:
            closes.setdefault(owner, {})[key] = plan.closes_at
        # A step that joins an open digest is no further message.
        if plan.limit and plan.deliver_at and key not in still_open:
            yield owner, Expected(plan.deliver_at, step.id, plan.limit, None, key)
