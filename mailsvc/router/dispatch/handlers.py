"""The job handlers that send a batch when it is due, one for each channel.

`StoredHandler` writes the message to the database (email, inbox). `RemoteHandler` sends it over
the network (webhook, chat, plug-ins), with one attempt for each address not yet reached.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc import outbound
from mailsvc.config.core import Core
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import InvalidRequestError, MailError, NotFoundError
from mailsvc.model.logs import log
from mailsvc.model.requests import Tag
from mailsvc.model.text import one_line
from mailsvc.queue.handler import (
    Commit,
    Dead,
    Done,
    Handler,
    Outcome,
    Retry,
    UndecodableError,
    Wait,
    read_payload,
)
from mailsvc.queue.queries import editing
from mailsvc.queue.queries.jobs import Job
from mailsvc.router.channel import Message, RemoteChannel, Reply, StoredChannel
from mailsvc.router.digests.closing import close_window, queue_digest
from mailsvc.router.digests.windows import Window, delete_window, load_windows
from mailsvc.router.dispatch import endpoint_limits, queries
from mailsvc.router.dispatch.batch import DeliveryBatch, decide_batch, record_held
from mailsvc.router.dispatch.jobs import BatchPayload, job_kind
from mailsvc.router.dispatch.queries import DeliveryGroup
from mailsvc.router.failures import FailureEvents
from mailsvc.router.limits.definition import LimitMark
from mailsvc.router.limits.queries import count_messages, load_usage
from mailsvc.router.planning import Planner
from mailsvc.router.queries import item_from_row
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.router.recipients.store import lock_recipients
from mailsvc.router.rendering import apply_step_template
from mailsvc.router.status import DeliveryStatus
from mailsvc.router.steps.job import decide_missed_steps
from mailsvc.router.steps.queries import conditional_in_batches
from mailsvc.router.withdrawal import wanted_groups
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.transaction import now

#: A digest shows this many notifications, and a count of the rest.
DIGEST_ITEMS = 50
#: The built-in channels give up sooner; this is for a plug-in that never would.
_SEND_TIMEOUT = 60 * SECOND


class ChannelHandler(Handler[DeliveryBatch]):
    """Decides a batch again when it is due, builds its message, and records how its job ends."""

    def __init__(self, name: str, core: Core, planner: Planner, failures: FailureEvents) -> None:
        self.kind = job_kind(name)
        self._name = name
        self._database = core.database
        self._planner = planner
        self._failures = failures

    def start(self, conn: Connection, jobs: Sequence[Job]) -> Sequence[DeliveryBatch | Outcome]:
        ids = [_bundle_id(job) for job in jobs]
        groups, windows = wanted_groups(conn, self._planner, ids), load_windows(conn, ids)
        recipient_of = {id: found[0].recipient_id for id, found in groups.items() if found}
        recipient_of |= {id: window.recipient_id for id, window in windows.items()}
        recipients = self._planner.recipient_store.load(conn, set(recipient_of.values()))
        return [
            self._decide(
                conn, id, groups[id], recipients.get(recipient_of.get(id, "")), windows.get(id)
            )
            if id
            else Dead("the job cannot be decoded: it has no bundle_id")
            for id in ids
        ]

    def finish(self, conn: Connection, results: Sequence[tuple[Job, Outcome]]) -> Sequence[Outcome]:
        for job, outcome in results:
            if isinstance(outcome, Retry):
                queries.save_error(conn, _bundle_id(job), outcome.error)
        return super().finish(conn, results)

    def dead(self, conn: Connection, job: Job, error: str) -> None:
        id = _bundle_id(job)
        # New items must not join a window that has no job left to close it.
        for window in load_windows(conn, [id]).values():
            lock_recipients(conn, [window.recipient_id])
            delete_window(conn, id)
        self._failures.of_batch(conn, id, error)
        queries.update_batch(conn, id, DeliveryStatus.FAILED, error=error)

    def canceled(self, conn: Connection, jobs: Sequence[Job]) -> None:
        for job in jobs:
            changes = {"bundle_id": None, "deliver_at": None}
            queries.update_batch(conn, _bundle_id(job), DeliveryStatus.CANCELED, **changes)

    def replay(self, conn: Connection, jobs: Sequence[Job]) -> Mapping[int, int | None]:
        """Leaves a job dead if its deliveries are gone, or if their recipient has been deleted."""
        ids = queries.lock_replayable(conn, [_bundle_id(job) for job in jobs])
        kept = [job for job in jobs if _bundle_id(job) in ids]
        for job in kept:
            changes = {"error": None, "deliver_at": now(conn)}
            queries.update_batch(conn, _bundle_id(job), DeliveryStatus.QUEUED, **changes)
        return {job.id: None for job in kept}

    def _decide(
        self,
        conn: Connection,
        id: str,
        groups: Sequence[DeliveryGroup],
        recipient: Recipient | None,
        window: Window | None,
    ) -> DeliveryBatch:
        usage = (
            cache(partial(load_usage, conn, groups[0].destination_on(self._name)))
            if groups
            else None
        )
        return decide_batch(
            self._planner, id, self._name, groups, recipient, window, now(conn), usage
        )

    def _hand_over_commit(
        self,
        batch: DeliveryBatch,
        hand_over: Callable[[Connection], Mapping[str, Any]] | None = None,
        *,
        then_send: bool = False,
    ) -> Commit:
        """The transaction that hands over `batch.to_send`, and defers or skips the rest.

        `hand_over` does the writing, and returns the columns to set on those deliveries. If the
        batch has changed since it was decided, the job runs again instead. With `then_send` it
        runs again anyway, to send what this has counted.
        """

        def commit(conn: Connection) -> Outcome:
            version = self._planner.version
            if not self._is_unchanged(conn, batch):
                return Wait(now(conn))
            if hand_over:
                mark = {"limit_mark": LimitMark.COUNTED.value} if batch.limits else {}
                queries.update_groups(conn, batch.to_send, **{**hand_over(conn), **mark})
            free_at = record_held(conn, batch)
            if batch.limits:
                count_messages(conn, [(batch.to_send[0].destination_on(self._name), batch.limits)])
            if then_send:
                outcome: Outcome = Wait(now(conn))
            elif batch.window:
                outcome = close_window(conn, self._planner, batch, free_at)
            else:
                outcome = Done() if free_at is None else Wait(free_at)
            if (isinstance(outcome, Wait) or batch.involves_limit) and batch.recipient:
                self._planner.replan_if_outdated(conn, version, [batch.recipient.id])
            return outcome

        return Commit(commit, heavy=batch.is_large)

    def _is_unchanged(self, conn: Connection, batch: DeliveryBatch) -> bool:
        """Locks the recipient, and checks that the same deliveries would be decided the same."""
        ids = {each.recipient_id for each in (*batch.groups, batch.window) if each}
        lock_recipients(conn, ids)
        recipient = next(iter(self._planner.recipient_store.load(conn, ids).values()), None)
        if batch.window and decide_missed_steps(conn, self._planner, batch.window, batch.last_id):
            return False
        groups = wanted_groups(conn, self._planner, [batch.id], up_to=batch.last_id)[batch.id]
        return self._decide(conn, batch.id, groups, recipient, batch.window) == batch

    async def _message(self, batch: DeliveryBatch) -> Message | Outcome:
        topics = [
            self._planner.topics.in_effect(name)
            for name in sorted({group.topic for group in batch.to_send})
        ]
        tenant = batch.to_send[0].tenant
        problems = [self._planner.why_not_set_up(self._name, topic, tenant) for topic in topics]
        if all(problems):
            # The channel was set up when this was routed, so wait for it to come back.
            return Retry(f"the {self._name} channel is not set up: {problems[0]}")
        total = sum(group.size for group in batch.to_send)
        rows, template = await self._database.read(self._content, batch, total)
        if not rows or batch.recipient is None:
            return Wait(self._database.clock.now())
        key_ids, sessions = {row.owner for row in rows}, {row.session_id for row in rows}
        message = Message(
            id=batch.id,
            recipient=self._planner.recipient_store.contact(batch.recipient),
            items=[item_from_row(row) for row in rows],
            total=total,
            topics=topics,
            folded=batch.to_send[0].decision == "digest",
            owner=key_ids.pop() if len(key_ids) == 1 else None,
            session_id=sessions.pop() if len(sessions) == 1 and total == len(rows) else None,
            link_salt=batch.recipient.link_salt,
            template=template,
            priority=rows[0].priority if total == 1 else None,
            tags=_shared_tags(rows) if total == len(rows) else (),
            tenant=tenant or None,
        )
        try:
            return await apply_step_template(
                self._name, self._planner.channels[self._name].context, message
            )
        except MailError as error:
            return _failure(error)

    def _content(
        self, conn: Connection, batch: DeliveryBatch, total: int
    ) -> tuple[Sequence[AnyRow], str | None]:
        """The notifications to show, and the template of a single one's step."""
        rows = queries.first_items(conn, batch.to_send, DIGEST_ITEMS)
        if not (len(rows) == total == 1 and batch.to_send[0].is_conditional):
            return rows, None
        found = [
            d for d in conditional_in_batches(conn, [batch.id]) if d.notification_id == rows[0].id
        ]
        # If two steps were folded together, the recipient has seen neither, so use the first.
        first = min(found, key=lambda delivery: delivery.step, default=None)
        return rows, self._planner.step_of(first).template if first else None


class StoredHandler(ChannelHandler):
    """Sends a batch by writing it to the database, in the transaction that ends the job."""

    slots = 16

    def __init__(
        self,
        name: str,
        channel: StoredChannel,
        core: Core,
        planner: Planner,
        failures: FailureEvents,
    ) -> None:
        super().__init__(name, core, planner, failures)
        self._channel = channel

    async def run(self, job: Job, work: DeliveryBatch) -> Outcome | Commit:
        if not work.to_send:
            return self._hand_over_commit(work)
        message = await self._message(work)
        if not isinstance(message, Message):
            return message
        try:
            prepared = await self._channel.prepare(message)
        except MailError as error:
            return _failure(error)

        def store(conn: Connection) -> dict[str, Any]:
            [stored] = self._channel.store(conn, [prepared])
            return {
                "status": DeliveryStatus(stored.status),
                "error": stored.error,
                "email_id": stored.email_id,
                "bundle_id": None,
                "deliver_at": now(conn),
            }

        return self._hand_over_commit(work, store)


class RemoteHandler(ChannelHandler):
    """Sends a batch over the network. A retry goes only to the addresses that failed."""

    slots = 256

    def __init__(
        self,
        name: str,
        channel: RemoteChannel,
        core: Core,
        planner: Planner,
        failures: FailureEvents,
    ) -> None:
        super().__init__(name, core, planner, failures)
        self._channel = channel
        self._vault = core.vault
        self._limits = endpoint_limits.EndpointLimits()

    def lane_slots(self, lane: str) -> int:
        return (
            endpoint_limits.MAIN_LANE_SLOTS
            if lane == endpoint_limits.MAIN_LANE
            else endpoint_limits.SIDE_LANE_SLOTS
        )

    def start(self, conn: Connection, jobs: Sequence[Job]) -> Sequence[DeliveryBatch | Outcome]:
        works = list(super().start(conn, jobs))
        starting: Counter[str] = Counter()
        for place, (job, work) in enumerate(zip(jobs, works, strict=True)):
            if (
                job.lane != endpoint_limits.MAIN_LANE
                or not isinstance(work, DeliveryBatch)
                or work.window
            ):
                continue
            if lane := self._limits.side_lane([*self._pending(job, work).values()], starting):
                editing.save_lane(conn, job.id, lane)
                works[place] = Wait(now(conn))
        return works

    async def run(self, job: Job, work: DeliveryBatch) -> Outcome | Commit:
        if not work.to_send:
            return self._hand_over_commit(work)
        if work.window:
            return self._hand_over_commit(work, partial(queue_digest, self._name))
        if work.involves_limit:
            # Count it against the limit first, since no lock can be held during the send.
            queued = {"status": DeliveryStatus.QUEUED}
            return self._hand_over_commit(work, lambda _: queued, then_send=True)
        pending = self._pending(job, work)
        with self._limits.sending_to([*pending.values()], job.lane):
            message = await self._message(work)
            if not isinstance(message, Message):
                return message
            replies = await asyncio.gather(*(self._send(message, a) for a in pending.values()))
        by_address = dict(zip(pending, replies, strict=True))
        return Commit(partial(_record_replies, job, work, by_address), heavy=work.is_large)

    def _pending(self, job: Job, batch: DeliveryBatch) -> dict[str, str]:
        """The addresses that have not received the batch yet, by their fingerprints."""
        if not (batch.to_send and batch.recipient):
            return {}
        reached = read_payload(job, BatchPayload).reached
        addresses = batch.recipient.addresses.get(self._name, ())
        signed = {self._vault.sign("address", address.encode()): address for address in addresses}
        return {key: address for key, address in signed.items() if key not in reached}

    async def _send(self, message: Message, address: str) -> Reply:
        try:
            async with asyncio.timeout(_SEND_TIMEOUT / SECOND):
                reply = await self._channel.send(message, address)
            description = one_line(reply.description).replace(address, "the address")[:500]
            return Reply(reply.outcome, description, retry_after=reply.retry_after)
        except Exception as error:
            # Log only the type: the message and traceback may hold the address, a secret.
            cause = type(error).__name__
            log(logging.WARNING, "a channel raised", channel=self._name, error=cause)
            return Reply(outbound.Outcome.RETRY, f"the {self._name} channel raised {cause}")


def _bundle_id(job: Job) -> str:
    """The id of the job's batch. If the payload is unreadable it is empty, and matches no row."""
    try:
        return read_payload(job, BatchPayload).bundle_id
    except UndecodableError:
        return ""


def _failure(error: MailError) -> Outcome:
    """The outcome of a message that could not be rendered."""
    is_final = isinstance(error, InvalidRequestError | NotFoundError)
    return Dead(error.message) if is_final else Retry(error.message)


def _shared_tags(rows: Sequence[AnyRow]) -> list[Tag]:
    first, *others = (msgspec.json.decode(row.tags or "[]", type=list[Tag]) for row in rows)
    return [tag for tag in first if all(tag in tags for tags in others)]


def _record_replies(
    job: Job, batch: DeliveryBatch, replies: Mapping[str, Reply], conn: Connection
) -> Outcome:
    record_held(conn, batch)
    failures = {m: r for m, r in replies.items() if r.outcome is not outbound.Outcome.DELIVERED}
    if not failures:
        queries.update_batch(conn, batch.id, DeliveryStatus.SENT, bundle_id=None, error=None)
        return Done()
    if len(failures) < len(replies):
        reached = (*read_payload(job, BatchPayload).reached, *(replies.keys() - failures.keys()))
        editing.save_payload(conn, job.id, BatchPayload(batch.id, reached))
    error = "; ".join(dict.fromkeys(reply.description for reply in failures.values()))
    temporary = [reply for reply in failures.values() if reply.outcome is outbound.Outcome.RETRY]
    if not temporary:
        return Dead(error)
    queries.update_batch(conn, batch.id, DeliveryStatus.QUEUED)
    return Retry(error, max(reply.retry_after or 0 for reply in temporary) or None)
