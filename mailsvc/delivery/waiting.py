"""Why a queued email is not going. Worked out when it is read, so it is never out of date."""

from dataclasses import dataclass

from sqlalchemy import Connection

from mailsvc.delivery.intake import route_of
from mailsvc.model.emails import Priority, Status
from mailsvc.providers.roster import Roster
from mailsvc.store import providers, settings
from mailsvc.store.emails import Email


@dataclass(frozen=True, slots=True)
class Obstacle:
    reason: str
    #: No provider may carry the email, so it waits until an operator acts.
    is_stranded: bool = False


def stranded(roster: Roster, email: Email) -> Obstacle | None:
    reason = roster.why_stranded(route_of(email)) if email.status == Status.QUEUED else None
    return Obstacle(reason, is_stranded=True) if reason else None


def obstacle_to(conn: Connection, roster: Roster, email: Email) -> Obstacle | None:
    if email.status != Status.QUEUED:
        return None
    if obstacle := stranded(roster, email):
        return obstacle
    if email.priority in settings.read_paused(conn):
        return Obstacle(f"the queue is paused for {Priority(email.priority).label} priority")
    health = providers.read_health(conn)
    found = [health.get(station.name) for station in roster.eligible(route_of(email))]
    away = [row for row in found if row and row.state in ("down", "held")]
    if len(away) < len(found):
        return None
    return Obstacle("; ".join(f"{row.provider} is {row.state}: {row.error}" for row in away))
