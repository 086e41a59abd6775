"""The router's jobs: to route a notification, to send a bundle, and to plan work again."""

from msgspec import Struct
from sqlalchemy import Connection

from mailsvc.model.emails import Priority
from mailsvc.queue.queries.jobs import NewJob, publish
from mailsvc.router.queries.notifications import Notification
from mailsvc.router.queries.waiting import any_waiting

ROUTE = "notification.route"
REPLAN = "router.replan"
#: The lane of large audiences, which take turns page by page and so delay no small one.
FAN_OUT = "fan-out"
_FEW = 5


class RoutePayload(Struct, frozen=True):
    notification_id: str


class BundlePayload(Struct, frozen=True, omit_defaults=True):
    bundle_id: str
    #: Fingerprints of the addresses that have it, which a retry leaves out.
    reached: tuple[str, ...] = ()


class ReplanPayload(Struct, frozen=True, omit_defaults=True):
    """Whose waiting work to plan again. With neither recipients nor a topic, it is everyone's."""

    recipients: tuple[str, ...] = ()
    topic: str | None = None
    #: The recipient and the delivery that the last page ended with.
    after: tuple[str, int] = ("", 0)


def replan_later(conn: Connection, scope: ReplanPayload, due_at: int | None = None) -> None:
    """Call it in the transaction that makes the change."""
    if any_waiting(conn, scope.recipients):
        publish(conn, [NewJob(kind=REPLAN, payload=scope, priority=Priority.HIGH, due_at=due_at)])


def kind_of(channel: str) -> str:
    return f"notification.{channel}"


def priority_of(severity: str) -> Priority:
    return Priority.HIGH if severity == "critical" else Priority.NORMAL


def route_job(notification: Notification) -> NewJob:
    return NewJob(
        kind=ROUTE,
        payload=RoutePayload(notification.id),
        lane=FAN_OUT if notification.groups or len(notification.recipients) > _FEW else "",
        priority=priority_of(notification.severity),
        session_db_id=notification.session_db_id,
    )


def bundle_job(
    channel: str,
    bundle_id: str,
    priority: Priority,
    due_at: int | None = None,
    session_db_id: int | None = None,
) -> NewJob:
    return NewJob(
        kind=kind_of(channel),
        payload=BundlePayload(bundle_id),
        priority=priority,
        due_at=due_at,
        session_db_id=session_db_id,
    )
