"""The oldest wait in the queue, as the overview and the metrics show it."""

from sqlalchemy import Connection

from mailsvc.providers.queries import read_health
from mailsvc.queue.queries import queue_state


def longest_waits(conn: Connection, kinds: tuple[str, ...]) -> dict[str, int]:
    """Milliseconds by kind.

    Each retry makes a job due anew, which would hide how long a provider's trouble has kept mail
    waiting. So during such trouble, mail counts from when it was first due.
    """
    waits = queue_state.longest_waits(conn, kinds)
    if any(health.state in ("down", "held") for health in read_health(conn).values()):
        retries = queue_state.longest_retries(conn)
        return {kind: max(wait, retries.get(kind, 0)) for kind, wait in waits.items()}
    return waits
