"""A remote channel as a kind of job: one attempt at each address that has yet to get a bundle."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection

from mailsvc import outbound
from mailsvc.config.core import Core
from mailsvc.model.clock import SECOND
from mailsvc.model.deliveries import DeliveryStatus
from mailsvc.model.emails import Priority
from mailsvc.model.ids import new_id
from mailsvc.model.logs import log
from mailsvc.model.text import one_line
from mailsvc.queue.handler import (
    Commit,
    Dead,
    Done,
    Outcome,
    Retry,
    Wait,
    read_payload,
)
from mailsvc.queue.queries import editing, jobs
from mailsvc.queue.queries.jobs import Job
from mailsvc.router import endpoint_limits
from mailsvc.router.channel import Message, RemoteChannel, Reply
from mailsvc.router.digests.bundle import Bundle, record_held
from mailsvc.router.dispatch import BundleHandler
from mailsvc.router.jobs import BundlePayload, bundle_job
from mailsvc.router.planning import Planner
from mailsvc.router.queries import bundles
from mailsvc.store.transaction import now

#: The built-in channels give up sooner; this is for a plug-in that never would.
_LONGEST_SEND = 60 * SECOND


class RemoteHandler(BundleHandler):
    slots = 256

    def __init__(self, name: str, channel: RemoteChannel, core: Core, planner: Planner) -> None:
        super().__init__(name, core, planner)
        self._channel = channel
        self._vault = core.vault
        self._limits = endpoint_limits.EndpointLimits()

    def lane_slots(self, lane: str) -> int:
        return (
            endpoint_limits.MAIN_LANE_SLOTS
            if lane == endpoint_limits.MAIN_LANE
            else endpoint_limits.SIDE_LANE_SLOTS
        )

    def start(self, conn: Connection, jobs: Sequence[Job]) -> Sequence[Bundle | Outcome]:
        works = list(super().start(conn, jobs))
        starting: Counter[str] = Counter()
        for place, (job, work) in enumerate(zip(jobs, works, strict=True)):
            if job.lane != endpoint_limits.MAIN_LANE or not isinstance(work, Bundle) or work.window:
                continue
            if lane := self._limits.side_lane([*self._pending(job, work).values()], starting):
                editing.save_lane(conn, job.id, lane)
                works[place] = Wait(now(conn))
        return works

    async def run(self, job: Job, work: Bundle) -> Outcome | Commit:
        if not work.going:
            return self._closing(work)
        if work.window:
            return self._closing(work, self._seal)
        pending = self._pending(job, work)
        with self._limits.sending_to([*pending.values()]):
            message = await self._message(work)
            if not isinstance(message, Message):
                return message
            replies = await asyncio.gather(*(self._send(message, a) for a in pending.values()))
        by_address = dict(zip(pending, replies, strict=True))
        return Commit(partial(_record_replies, job, work, by_address), heavy=work.is_large)

    def _seal(self, conn: Connection) -> dict[str, Any]:
        """Gives a window's items a job of their own, so that every attempt sends the same ones."""
        id = new_id(now(conn))
        jobs.publish(conn, [bundle_job(self._name, id, Priority.BULK)])
        return {"status": DeliveryStatus.QUEUED, "bundle_id": id, "deliver_at": now(conn)}

    def _pending(self, job: Job, bundle: Bundle) -> dict[str, str]:
        """The addresses that have yet to get it, by fingerprint."""
        if not (bundle.going and bundle.person):
            return {}
        reached = read_payload(job, BundlePayload).reached
        addresses = bundle.person.addresses.get(self._name, ())
        signed = {self._vault.sign("address", address.encode()): address for address in addresses}
        return {mark: address for mark, address in signed.items() if mark not in reached}

    async def _send(self, message: Message, address: str) -> Reply:
        try:
            async with asyncio.timeout(_LONGEST_SEND / SECOND):
                reply = await self._channel.send(message, address)
            description = one_line(reply.description).replace(address, "the address")[:500]
            return Reply(reply.outcome, description, retry_after=reply.retry_after)
        except Exception as error:
            # Its text and its traceback may hold the address.
            cause = type(error).__name__
            log(logging.WARNING, "a channel raised", channel=self._name, error=cause)
            return Reply(outbound.Outcome.RETRY, f"the {self._name} channel raised {cause}")


def _record_replies(
    job: Job, bundle: Bundle, replies: Mapping[str, Reply], conn: Connection
) -> Outcome:
    record_held(conn, bundle)
    failures = {m: r for m, r in replies.items() if r.outcome is not outbound.Outcome.DELIVERED}
    if not failures:
        bundles.update_bundle(conn, bundle.id, DeliveryStatus.SENT, bundle_id=None, error=None)
        return Done()
    if len(failures) < len(replies):
        reached = (*read_payload(job, BundlePayload).reached, *(replies.keys() - failures.keys()))
        editing.save_payload(conn, job.id, BundlePayload(bundle.id, reached))
    error = "; ".join(dict.fromkeys(reply.description for reply in failures.values()))
    temporary = [reply for reply in failures.values() if reply.outcome is outbound.Outcome.RETRY]
    if not temporary:
        return Dead(error)
    bundles.update_bundle(conn, bundle.id, DeliveryStatus.QUEUED)
    return Retry(error, max(reply.retry_after or 0 for reply in temporary) or None)
