"""Takes single deliveries out of their batch or email: those whose `unless` holds, or canceled.

Everything else about a batch is decided by topic and severity, for many deliveries at once. So this
runs first, before every attempt, and the rest sees only the deliveries that are still wanted.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from mailsvc.router.decision import CANCELED
from mailsvc.router.dispatch.queries import DeliveryGroup, load_groups
from mailsvc.router.planning import Planner
from mailsvc.router.status import DeliveryStatus, skipped_columns, update_each
from mailsvc.router.steps.queries import StepDelivery, conditional_in_batches


def wanted_groups(
    conn: Connection, planner: Planner, ids: Collection[str], **bounds: int
) -> dict[str, list[DeliveryGroup]]:
    """`load_groups` for batches that are about to be sent, after withdrawing what must not go."""
    groups = load_groups(conn, ids, **bounds)
    conditional = [id for id in ids if any(group.is_conditional for group in groups[id])]
    if withdraw_unwanted(conn, planner, conditional_in_batches(conn, conditional)):
        groups |= load_groups(conn, conditional, **bounds)
    return groups


def withdraw_unwanted(
    conn: Connection, planner: Planner, found: Sequence[StepDelivery], *, due: bool = True
) -> dict[StepDelivery, str]:
    """Ends those of the deliveries that must not go, and returns them with the reasons.

    `due` is false if no attempt is about to be made.
    """
    reasons = {
        each: reason
        for each in found
        if (reason := CANCELED if each.cancel_asked else planner.unless_reason(each, due=due))
    }
    withdraw(conn, reasons)
    return reasons


def withdraw(conn: Connection, reasons: Mapping[StepDelivery, str]) -> None:
    """Marks them skipped or canceled. The caller must end any email that carried one."""
    update_each(conn, {each.id: _withdrawn_columns(reason) for each, reason in reasons.items()})


def _withdrawn_columns(reason: str) -> dict[str, Any]:
    status = DeliveryStatus.CANCELED if reason == CANCELED else DeliveryStatus.SKIPPED
    return {"status": status.value, **skipped_columns(reason)}
