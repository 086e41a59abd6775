"""Accepts a notification, or previews it: the request, its validation, and the first write."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery import idempotency
from mailsvc.delivery.idempotency import key_for
from mailsvc.delivery.queries import number_sessions
from mailsvc.model import limits, values
from mailsvc.model.callers import Caller
from mailsvc.model.clock import DAY, optional_datetime
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.ids import new_id
from mailsvc.model.parsing import Shape, parse
from mailsvc.model.requests import Label, PriorityName, Tag
from mailsvc.model.sharing import in_turns
from mailsvc.model.times import parse_duration, parse_instant
from mailsvc.queue.queries import jobs
from mailsvc.router.audience import audience_page
from mailsvc.router.decision import INBOX, Severity
from mailsvc.router.digests.windows import windows_of
from mailsvc.router.names import check_channels, check_name, check_topic_name
from mailsvc.router.planning import Plan, Planner
from mailsvc.router.queries import Notification, insert_notification
from mailsvc.router.recipients.admin import ADDRESS_FIELDS, Recipients
from mailsvc.router.recipients.recipient import RecipientChange, check_memberships
from mailsvc.router.replanning import Replanner
from mailsvc.router.routing import route_job
from mailsvc.store.transaction import giving_way, now

AUDIENCE_ENTRIES = 1000
AUDIENCE_GROUPS = 100
BODY_CHARACTERS = 100_000
DATA_BYTES = 256 * 1024
PREVIEW_RECIPIENTS = 1000
#: Saving more recipients than this is done off the event loop. Ten groups count as one more.
_MANY_CHANGES = 50
#: Left out of an idempotency fingerprint unless given, so that older fingerprints still match.
_LATER_FIELDS = frozenset({"priority", "scheduled_at", "cancel_key", "tags", "tenant"})

#: A notification's `to` in Python: one entry or several.
To: TypeAlias = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]


class NotificationRequest(Shape, frozen=True, kw_only=True):
    topic: str
    #: Each is a recipient's id, `{"group": name}`, `{"all": true}`, or `{"id": …}` with fields.
    to: str | dict[str, Any] | Annotated[list[Any], Meta(min_length=1, max_length=AUDIENCE_ENTRIES)]
    title: Annotated[str, Meta(max_length=limits.SUBJECT_CHARACTERS)]
    body: Annotated[str, Meta(max_length=BODY_CHARACTERS)] | None = None
    url: str | None = None
    data: dict[str, Any] | None = None
    severity: Severity | None = None
    dedup_key: Label | None = None
    dedup_for: str | None = None
    channels: list[str] | None = None
    session_id: Label | None = None
    priority: PriorityName | None = None
    scheduled_at: str | None = None
    cancel_key: Label | None = None
    tags: Annotated[list[Tag], Meta(max_length=limits.TAGS)] | None = None
    tenant: Label | None = None


class PreviewRequest(NotificationRequest, frozen=True, kw_only=True):
    #: The instant to decide it for; now if left out.
    at: str | None = None


class GroupEntry(Shape, frozen=True):
    group: str


class AllEntry(Shape, frozen=True):
    all: bool


class Accepted(Struct, frozen=True):
    id: str


class PlannedDelivery(Struct, frozen=True, kw_only=True):
    recipient: str
    channel: str
    #: Its place in the topic's `steps`, or among the `channels`.
    step: int
    #: `send`, `digest`, `defer`, `delay` or `skip`.
    decision: str
    reason: str
    deliver_at: datetime | None


class Preview(Struct, frozen=True, kw_only=True):
    deliveries: list[PlannedDelivery]
    #: Whether the audience goes on past the recipients shown.
    has_more: bool
    unknown_recipients: list[str]
    unknown_groups: list[str]


@dataclass(slots=True)
class Audience:
    """A notification's `to`, validated."""

    ids: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    to_all: bool = False
    changes: list[RecipientChange] = field(default_factory=list)
    #: By recipient and channel, why the address given was refused.
    bad_addresses: dict[str, dict[str, str]] = field(default_factory=dict)


class Notifier:
    def __init__(
        self, core: Core, planner: Planner, recipients: Recipients, replanner: Replanner
    ) -> None:
        self._database = core.database
        self._clock = core.clock
        self._vault = core.vault
        self._tenants = core.tenants
        self._planner = planner
        self._recipients = recipients
        self._replanner = replanner

    async def accept(
        self, request: NotificationRequest, idempotency_key: str | None, caller: Caller
    ) -> Accepted:
        """Stores the notification, any recipients that it gives and its routing job, together."""
        given = {
            k: v for k, v in asdict(request).items() if v is not None or k not in _LATER_FIELDS
        }
        once = key_for(idempotency_key, "notify", given, caller, self._vault)
        # Look for a repeat first: it gets the same answer even if it would now be invalid.
        if once and (known := await self._database.read(idempotency.recall, once)):
            return Accepted(known.answer_for(once))
        notification, changes = await self._checked(request, self._clock.now())

        def store(conn: Connection) -> idempotency.EarlierRequest | None:
            if once and (earlier := idempotency.claim(conn, once, notification.id)):
                return earlier
            self._replanner.replan(
                conn, self._planner.recipient_store.save(conn, changes).to_replan
            )
            label = notification.session_id
            number = number_sessions(conn, [label])[label] if label else None
            stored = replace(notification, owner=caller.key_id, session_db_id=number)
            insert_notification(conn, stored)
            jobs.publish(conn, [route_job(stored)])
            return None

        heavy = sum(1 + len(change.groups or ()) // 10 for change in changes) > _MANY_CHANGES
        earlier = await (self._database.write_heavy if heavy else self._database.write)(store)
        return Accepted(earlier.answer_for(once) if earlier and once else notification.id)

    async def preview(self, request: PreviewRequest) -> Preview:
        """Plans the first page of the audience as routing would, and stores nothing."""
        at = self._clock.now() if request.at is None else parse_instant(request.at, "at")
        notification, changes = await self._checked(request, at)

        def plan(conn: Connection) -> Preview:
            audience = audience_page(conn, notification, PREVIEW_RECIPIENTS)
            recipients = self._planner.recipient_store.load(conn, audience.ids)
            added = {change.id for change in changes} - recipients.keys()
            recipients |= self._planner.recipient_store.load_deleted(conn, added)
            for change in changes:
                recipients[change.id] = change.applied_to(recipients.get(change.id))
            windows = windows_of(conn, audience.ids)
            if (due := notification.due_at) > now(conn):
                windows = [window for window in windows if window.closes_at > due]
            plans = self._planner.plan(conn, notification, audience.ids, recipients, windows, due)
            joined = {group for change in changes for group in change.groups or ()}
            return Preview(
                deliveries=[_planned(notification, each) for each in giving_way(conn, plans)],
                has_more=audience.has_more,
                unknown_recipients=[id for id in audience.ids if id not in recipients],
                unknown_groups=[group for group in audience.empty_groups if group not in joined],
            )

        return await self._database.read(plan)

    async def _checked(
        self, request: NotificationRequest, instant: int
    ) -> tuple[Notification, Sequence[RecipientChange]]:
        """Validates the request. Returns the row to store, and the recipients to save with it."""
        topic = self._planner.topics.in_effect(check_topic_name(request.topic, "topic"))
        if not request.title.strip():
            raise InvalidRequestError("title: it cannot be empty")
        if len(msgspec.json.encode(request.data)) > DATA_BYTES:
            raise InvalidRequestError(f"data: at most {DATA_BYTES >> 10} kB are allowed")
        channels = [*topic.channels]
        if request.channels is not None:
            channels = check_channels(request.channels, self._planner.channels, "channels")
        audience = await _read_audience(self._recipients, self._planner.channels, request.to)
        dedup_for = request.dedup_for
        session = request.session_id and values.text(request.session_id, "session_id")
        if session == "":
            raise InvalidRequestError("session_id: it cannot be blank")
        priority = request.priority or ("bulk" if audience.to_all else topic.priority)
        written = request.scheduled_at
        scheduled_at = parse_instant(written, "scheduled_at") if written else instant
        notification = Notification(
            id=new_id(instant),
            created_at=instant,
            topic=topic.name,
            severity=request.severity or "info",
            dedup_key=request.dedup_key,
            dedup_for=DAY if dedup_for is None else parse_duration(dedup_for, "dedup_for"),
            session_id=session,
            channels=channels,
            recipients=sorted(audience.ids),
            groups=sorted(audience.groups),
            bad_addresses=audience.bad_addresses,
            title=request.title,
            body=request.body,
            url=values.web_url(request.url, "url") if request.url else None,
            data=request.data or {},
            steps=topic.steps if request.channels is None else None,
            priority="high" if request.severity == "critical" else priority,
            to_all=audience.to_all or None,
            scheduled_at=scheduled_at if scheduled_at > instant else None,
            cancel_key=request.cancel_key,
            tags=list(dict.fromkeys(request.tags or ())) or None,
            tenant=self._tenants.named(request.tenant).id if request.tenant else "",
        )
        return notification, audience.changes


async def _read_audience(recipients: Recipients, channels: Collection[str], to: Any) -> Audience:
    audience, entries = Audience(), [to] if isinstance(to, str | dict) else to
    async for number, entry in in_turns(enumerate(entries)):
        place = f"to[{number}]"
        if isinstance(entry, str):
            audience.ids.add(check_name(entry, place))
        elif isinstance(entry, dict) and "group" in entry:
            group = parse(entry, GroupEntry, within=place).group
            audience.groups.add(check_name(group, f"{place}.group"))
        elif isinstance(entry, dict) and "all" in entry:
            if not parse(entry, AllEntry, within=place).all:
                raise InvalidRequestError(f"{place}.all: it must be true, or left out")
            audience.to_all = True
        elif isinstance(entry, dict) and "id" in entry:
            audience.ids.add(id := check_name(entry["id"], f"{place}.id"))
            if given := {name: value for name, value in entry.items() if name != "id"}:
                try:
                    change = await recipients.check(id, given, place)
                except InvalidRequestError:
                    if len(entries) == 1:
                        raise
                    # One mistyped address must not stop the notification for everyone else.
                    audience.bad_addresses[id] = await _remove_bad_addresses(
                        recipients, channels, id, given, place
                    )
                    change = await recipients.check(id, given, place)
                audience.changes.append(change)
        else:
            raise InvalidRequestError(
                f'{place}: give a recipient\'s id, {{"group": …}} or {{"id": …, "email": …}}'
            )
    if len(audience.groups) > AUDIENCE_GROUPS:
        raise InvalidRequestError(f"to: at most {AUDIENCE_GROUPS} groups are allowed")
    check_memberships(audience.changes, "to")
    return audience


async def _remove_bad_addresses(
    recipients: Recipients, channels: Collection[str], id: str, given: dict[str, Any], place: str
) -> dict[str, str]:
    """Removes the invalid addresses from `given`, and returns the errors by channel."""
    causes = {}
    for channel, name in ADDRESS_FIELDS.items():
        if name in given:
            try:
                await recipients.check(id, {name: given[name]}, place)
            except InvalidRequestError as error:
                causes[channel] = error.message
                del given[name]
    if isinstance(addresses := given.get("addresses"), dict):
        for channel in (addresses.keys() & set(channels)) - {INBOX, *ADDRESS_FIELDS}:
            try:
                await recipients.check(id, {"addresses": {channel: addresses[channel]}}, place)
            except InvalidRequestError as error:
                causes[channel] = error.message
        given["addresses"] = {name: each for name, each in addresses.items() if name not in causes}
    return causes


def _planned(notification: Notification, plan: Plan) -> PlannedDelivery:
    return PlannedDelivery(
        recipient=plan.recipient_id,
        channel=plan.channel,
        step=notification.step_number(plan.channel, plan.step),
        decision=plan.decision.action,
        reason=plan.decision.reason,
        deliver_at=optional_datetime(plan.decision.deliver_at),
    )
