"""A channel as a kind of job: closes digest windows, and sends bundles when they come due."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.model.deliveries import DeliveryStatus
from mailsvc.model.errors import InvalidRequestError, MailError, NotFoundError
from mailsvc.queue.handler import (
    Commit,
    Dead,
    Handler,
    Outcome,
    Retry,
    UndecodableError,
    Wait,
    read_payload,
)
from mailsvc.queue.queries.jobs import Job
from mailsvc.router.channel import Message, StoredChannel
from mailsvc.router.digests.bundle import Bundle, judge, settle_rest
from mailsvc.router.items import item_in
from mailsvc.router.jobs import BundlePayload, kind_of
from mailsvc.router.planning import Planner
from mailsvc.router.queries import bundles, recipients
from mailsvc.router.queries.bundles import DeliveryGroup, Window
from mailsvc.router.recipients.recipient import Recipient
from mailsvc.store.transaction import now

DIGEST_ITEMS = 50


class BundleHandler(Handler):
    """What stored and remote channels share."""

    def __init__(self, name: str, core: Core, planner: Planner) -> None:
        self.kind = kind_of(name)
        self._name = name
        self._database = core.database
        self._planner = planner

    def start(self, conn: Connection, jobs: Sequence[Job]) -> Sequence[Bundle | Outcome]:
        ids = [_bundle_id(job) for job in jobs]
        groups, windows = bundles.load_groups(conn, ids), bundles.load_windows(conn, ids)
        owners = {id: found[0].recipient_id for id, found in groups.items() if found}
        people = self._planner.people.load(conn, set(owners.values()))
        return [
            self._judge(conn, id, groups[id], people.get(owners.get(id, "")), windows.get(id))
            if id
            else Dead("the job cannot be decoded: it names no bundle")
            for id in ids
        ]

    def finish(self, conn: Connection, ended: Sequence[tuple[Job, Outcome]]) -> Sequence[Outcome]:
        for job, outcome in ended:
            if isinstance(outcome, Retry):
                bundles.note_error(conn, _bundle_id(job), outcome.error)
        return super().finish(conn, ended)

    def dead(self, conn: Connection, job: Job, error: str) -> None:
        id = _bundle_id(job)
        # New items must not join a window that has no job left to close it.
        for window in bundles.load_windows(conn, [id]).values():
            recipients.lock_recipients(conn, [window.recipient_id])
            bundles.delete_window(conn, id)
        bundles.update_bundle(conn, id, DeliveryStatus.FAILED, error=error)

    def canceled(self, conn: Connection, job: Job) -> None:
        changes = {"bundle_id": None, "deliver_at": None}
        bundles.update_bundle(conn, _bundle_id(job), DeliveryStatus.CANCELED, **changes)

    def replay(self, conn: Connection, jobs: Sequence[Job]) -> Mapping[int, int | None]:
        """One whose deliveries have been pruned or erased has nothing left to send."""
        groups = bundles.load_groups(conn, [_bundle_id(job) for job in jobs])
        kept = [job for job in jobs if groups[_bundle_id(job)]]
        for job in kept:
            changes = {"error": None, "deliver_at": now(conn)}
            bundles.update_bundle(conn, _bundle_id(job), DeliveryStatus.QUEUED, **changes)
        return {job.id: None for job in kept}

    def _judge(
        self,
        conn: Connection,
        id: str,
        groups: Sequence[DeliveryGroup],
        person: Recipient | None,
        window: Window | None,
    ) -> Bundle:
        return judge(self._planner, id, self._name, groups, person, window, now(conn))

    def _closing(
        self, bundle: Bundle, hand_over: Callable[[Connection], Mapping[str, Any]] | None = None
    ) -> Commit:
        """Hands over what is going, by the columns that `hand_over` gives, and settles the rest."""

        def close(conn: Connection) -> Outcome:
            version = self._planner.version
            if not self._still_holds(conn, bundle):
                return Wait(now(conn))
            if hand_over:
                bundles.update_groups(conn, bundle.going, **hand_over(conn))
            outcome = settle_rest(conn, self._planner, bundle)
            if isinstance(outcome, Wait) and bundle.person:
                self._planner.replan_if_outdated(conn, version, [bundle.person.id])
            return outcome

        return Commit(close, heavy=bundle.is_large)

    def _still_holds(self, conn: Connection, bundle: Bundle) -> bool:
        """Locks the recipient, and says whether judging the same items now gives the same."""
        ids = {each.recipient_id for each in (*bundle.groups, bundle.window) if each}
        recipients.lock_recipients(conn, ids)
        person = next(iter(self._planner.people.load(conn, ids).values()), None)
        groups = bundles.load_groups(conn, [bundle.id], up_to=bundle.last_id)[bundle.id]
        return self._judge(conn, bundle.id, groups, person, bundle.window) == bundle

    async def _message(self, bundle: Bundle) -> Message | Outcome:
        topics = [
            self._planner.topics.in_effect(name) for name in sorted({s.topic for s in bundle.going})
        ]
        problems = [self._planner.why_not_set_up(self._name, topic) for topic in topics]
        if all(problems):
            # It was set up when this was accepted, so the work waits for it rather than being lost.
            return Retry(f"the {self._name} channel is not set up: {problems[0]}")
        rows = await self._database.read(bundles.first_items, bundle.going, DIGEST_ITEMS)
        if not rows or bundle.person is None:
            return Wait(self._database.clock.now())
        total = sum(group.size for group in bundle.going)
        owners, sessions = {row.owner for row in rows}, {row.session_id for row in rows}
        return Message(
            id=bundle.id,
            recipient=self._planner.people.contact(bundle.person),
            items=[item_in(row) for row in rows],
            total=total,
            topics=topics,
            folded=bundle.going[0].decision == "digest",
            owner=owners.pop() if len(owners) == 1 else None,
            session_id=sessions.pop() if len(sessions) == 1 and total == len(rows) else None,
            link_salt=bundle.person.link_salt,
        )


class StoredHandler(BundleHandler):
    slots = 16

    def __init__(self, name: str, channel: StoredChannel, core: Core, planner: Planner) -> None:
        super().__init__(name, core, planner)
        self._channel = channel

    async def run(self, job: Job, work: Bundle) -> Outcome | Commit:
        if not work.going:
            return self._closing(work)
        message = await self._message(work)
        if not isinstance(message, Message):
            return message
        try:
            prepared = await self._channel.prepare(message)
        except (InvalidRequestError, NotFoundError) as error:
            return Dead(error.message)
        except MailError as error:
            return Retry(error.message)

        def store(conn: Connection) -> dict[str, Any]:
            [stored] = self._channel.store(conn, [prepared])
            return {
                "status": DeliveryStatus(stored.status),
                "error": stored.error,
                "email_id": stored.email_id,
                "bundle_id": None,
                "deliver_at": now(conn),
            }

        return self._closing(work, store)


def _bundle_id(job: Job) -> str:
    """Empty for a job that is not ours, which then matches no row."""
    try:
        return read_payload(job, BundlePayload).bundle_id
    except UndecodableError:
        return ""
