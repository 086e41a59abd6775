"""Publishes the webhook event `notification.failed`, in the transaction of the failure."""

from collections.abc import Mapping

from sqlalchemy import ColumnElement, Connection, and_, select, text

from mailsvc.router.queries import load_notification
from mailsvc.store.tables.notifications import DELAYED, UNFINISHED, deliveries
from mailsvc.webhooks.endpoints import Endpoints
from mailsvc.webhooks.events import RouterEvent, publish_router_events

EVENT = "notification.failed"


class FailureEvents:
    """Call these just before marking deliveries `failed`: those already failed get no event."""

    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints

    def of_batch(self, conn: Connection, bundle_id: str, error: str) -> None:
        self._publish(conn, and_(deliveries.c.bundle_id == bundle_id, text(UNFINISHED)), error)

    def of_steps(self, conn: Connection, notification_id: str, error: str) -> None:
        delayed = and_(deliveries.c.notification_id == notification_id, text(DELAYED))
        self._publish(conn, delayed, error)

    def of_emails(self, conn: Connection, errors: Mapping[str, str]) -> None:
        """`errors` maps each email's id to its error."""
        may_fail = deliveries.c.status.in_(("waiting", "queued", "sent"))
        for id, error in errors.items():
            self._publish(conn, and_(deliveries.c.email_id == id, may_fail), error)

    def of_routing(self, conn: Connection, notification_id: str, error: str) -> None:
        """The notification itself has failed, so the event names no recipient."""
        if found := load_notification(conn, notification_id):
            data = _data(found.id, found.topic, None, None, error)
            publish_router_events(self._endpoints, conn, [RouterEvent(EVENT, None, data)])

    def _publish(self, conn: Connection, chosen: ColumnElement[bool], error: str) -> None:
        if EVENT not in self._endpoints.subscribers:
            return
        columns = deliveries.c["recipient_id", "notification_id", "topic", "channel", "email_id"]
        # Distinct, since a digest may hold two steps of one notification.
        rows = conn.execute(select(*columns).where(chosen).distinct().order_by(columns[1])).all()
        events = [
            RouterEvent(EVENT, recipient_id, _data(id, topic, channel, email_id, error))
            for recipient_id, id, topic, channel, email_id in rows
        ]
        publish_router_events(self._endpoints, conn, events)


def _data(
    id: str, topic: str, channel: str | None, email_id: str | None, error: str
) -> dict[str, object]:
    known = {"notification_id": id, "topic": topic, "channel": channel, "email_id": email_id}
    return {name: value for name, value in known.items() if value} | {"failed": {"reason": error}}
