"""The job that posts one event to one endpoint.

Each endpoint is a lane of the queue with its own slots, so a slow one delays no other.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import unquote

import msgspec
from sqlalchemy import Connection

from mailsvc import outbound
from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.outbound.guard import parse_url
from mailsvc.providers.redaction import redact
from mailsvc.queue.handler import (
    Capacity,
    Commit,
    Dead,
    Done,
    Handler,
    Outcome,
    Retry,
    read_payload,
)
from mailsvc.queue.queries import editing
from mailsvc.queue.queries.jobs import Job
from mailsvc.store.database import Database
from mailsvc.store.transaction import monotonic, now, wall_offset
from mailsvc.webhooks import queries
from mailsvc.webhooks.body import read_body
from mailsvc.webhooks.endpoints import MOST_ENDPOINTS, Endpoint, Endpoints
from mailsvc.webhooks.events import LIFETIME, EventPayload

SLOTS_PER_ENDPOINT = 4
#: After this many failures in a row, an endpoint gets one event at a time, with growing waits.
#: Otherwise retries of a long backlog would take time from sending mail.
_FAILURES_BEFORE_BACKOFF = 5


@dataclass(frozen=True, slots=True)
class _FailureStreak:
    #: The endpoint's settings when it failed. Editing them resets the count.
    endpoint: Endpoint
    failures: int
    #: On the monotonic clock.
    retry_at: int


class WebhookHandler(Handler[None]):
    kind = queries.KIND
    slots = MOST_ENDPOINTS * SLOTS_PER_ENDPOINT

    def __init__(
        self, database: Database, endpoints: Endpoints, client: outbound.GuardedClient
    ) -> None:
        self._database = database
        self._endpoints = endpoints
        self._client = client
        self._streaks: dict[str, _FailureStreak] = {}

    def lane_slots(self, lane: str) -> int:
        streak = self._streak(lane)
        return 1 if streak and streak.failures >= _FAILURES_BEFORE_BACKOFF else SLOTS_PER_ENDPOINT

    def capacity(self, conn: Connection, lane: str, priority: int) -> Capacity:
        endpoint, streak = self._endpoints.by_id.get(lane), self._streak(lane)
        if endpoint and not endpoint.enabled:
            return Capacity(0)
        if streak and streak.retry_at > monotonic(conn):
            return Capacity(0, streak.retry_at + wall_offset(conn))
        return Capacity(SLOTS_PER_ENDPOINT)

    async def run(self, job: Job, work: None) -> Outcome | Commit:
        event = read_payload(job, EventPayload)
        body = await self._database.read(read_body, event)
        endpoint = self._endpoints.by_id.get(job.lane)
        if endpoint is None or body is None:
            return _done(job, event)
        instant = self._database.clock.now()
        headers = outbound.signed_headers(endpoint.secret, event.id, instant, body)
        reply = await self._client.post(endpoint.url, body, headers)
        if reply.outcome is outbound.Outcome.DELIVERED:
            self._streaks.pop(job.lane, None)
            return _done(job, event)
        # Any other status is retried, as Resend does: a 401 or 404 is often a deploy under way.
        if reply.outcome is outbound.Outcome.REFUSED and reply.status in (None, HTTPStatus.GONE):
            return _failed(job, Dead(reply.description), _excerpt(reply, endpoint))
        self._note_failure(endpoint)
        return _failed(job, Retry(reply.description, reply.retry_after), _excerpt(reply, endpoint))

    def replay(self, conn: Connection, jobs: Sequence[Job]) -> dict[int, int | None]:
        return {job.id: now(conn) + LIFETIME for job in jobs if job.lane in self._endpoints.by_id}

    def _streak(self, lane: str) -> _FailureStreak | None:
        streak = self._streaks.get(lane)
        return streak if streak and streak.endpoint == self._endpoints.by_id.get(lane) else None

    def _note_failure(self, endpoint: Endpoint) -> None:
        streak = self._streak(endpoint.id)
        failures = streak.failures + 1 if streak else 1
        over = failures - _FAILURES_BEFORE_BACKOFF
        backoff = min(SECOND << min(over, 6), MINUTE) if over >= 0 else 0
        until = backoff and self._database.clock.monotonic() + backoff
        self._streaks[endpoint.id] = _FailureStreak(endpoint, failures, until)


def _excerpt(reply: outbound.Reply, endpoint: Endpoint) -> str | None:
    """The reply's text, redacted: error pages often repeat the URL, and any part may be secret."""
    target = parse_url(endpoint.url, "endpoint")
    parts = re.findall(r"[^/?&=:@]{4,}", endpoint.url.replace(target.host_header, ""))
    secrets = {endpoint.secret, target.authorization or "", *parts, *map(unquote, parts)}
    hidden = secrets - {"", "http", "https"}
    return redact(reply.body.decode(errors="replace"), hidden).strip() or None


def _failed(job: Job, outcome: Outcome, reply: str | None) -> Outcome | Commit:
    if reply == read_payload(job, EventPayload).reply:
        return outcome

    def keep_the_reply(conn: Connection) -> Outcome:
        # Read again, since an erasure may have changed it meanwhile.
        for row in editing.lock_jobs(conn, [job.id]):
            event = msgspec.json.decode(row.payload, type=EventPayload)
            editing.save_payload(conn, job.id, msgspec.structs.replace(event, reply=reply))
        return outcome

    return Commit(keep_the_reply)


def _done(job: Job, event: EventPayload) -> Outcome | Commit:
    if not (event.address or event.detail or event.recipient_id or event.data or event.reply):
        return Done()

    def forget_the_recipient(conn: Connection) -> Done:
        # A finished job is kept for days, so remove the address now rather than at an erasure.
        bare = msgspec.structs.replace(
            event, address=None, detail=None, recipient_id=None, data=None, reply=None
        )
        editing.save_payload(conn, job.id, bare)
        return Done()

    return Commit(forget_the_recipient)
