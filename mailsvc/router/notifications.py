"""Accepting notifications, previewing them, and reading what became of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery import idempotency
from mailsvc.delivery.idempotency import key_for
from mailsvc.delivery.queries import number_sessions
from mailsvc.model import values
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import DAY, optional_datetime, to_datetime
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.ids import new_id
from mailsvc.model.paging import Page
from mailsvc.model.parsing import as_written, decode_json, parse
from mailsvc.model.text import clean
from mailsvc.model.times import format_duration, parse_duration, parse_instant
from mailsvc.queue.queries import jobs
from mailsvc.router import requests
from mailsvc.router.jobs import route_job
from mailsvc.router.names import check_channels, check_name, check_topic_name
from mailsvc.router.planning import Plan, Planner, audience_page
from mailsvc.router.queries import bundles, deliveries, notifications
from mailsvc.router.queries.notifications import Notification
from mailsvc.router.recipients.admin import ADDRESS_FIELDS, Recipients
from mailsvc.router.recipients.recipient import RecipientChange
from mailsvc.router.records import (
    Accepted,
    DeliveryRecord,
    NotificationRecord,
    NotificationSummary,
    PlannedDelivery,
    Preview,
)
from mailsvc.router.replanning import Replanner
from mailsvc.router.requests import (
    GROUPS,
    DeliveryFilter,
    GroupEntry,
    NotificationFilter,
    NotificationRequest,
    PreviewRequest,
)
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.transaction import now

PREVIEW_RECIPIENTS = 1000
#: Saving more recipients than this is done off the event loop.
_MANY_CHANGES = 50


@dataclass(frozen=True, slots=True)
class Audience:
    ids: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    changes: list[RecipientChange] = field(default_factory=list)
    #: By recipient and channel, why the address given was refused.
    bad_addresses: dict[str, dict[str, str]] = field(default_factory=dict)


async def read_audience(recipients: Recipients, to: Any) -> Audience:
    audience, entries = Audience(), [to] if isinstance(to, str | dict) else to
    for number, entry in enumerate(entries):
        place = f"to[{number}]"
        if isinstance(entry, str):
            audience.ids.add(check_name(entry, place))
        elif isinstance(entry, dict) and "group" in entry:
            group = parse(entry, GroupEntry, within=place).group
            audience.groups.add(check_name(group, f"{place}.group"))
        elif isinstance(entry, dict) and "id" in entry:
            audience.ids.add(id := check_name(entry["id"], f"{place}.id"))
            if given := {name: value for name, value in entry.items() if name != "id"}:
                try:
                    change = await recipients.check(id, given, place)
                except InvalidRequestError:
                    if len(entries) == 1:
                        raise
                    # People mistype their own addresses, which must not hold up everyone else.
                    audience.bad_addresses[id] = await _take_bad(recipients, id, given, place)
                    change = await recipients.check(id, given, place)
                audience.changes.append(change)
        else:
            raise InvalidRequestError(
                f'{place}: give a recipient\'s id, {{"group": …}} or {{"id": …, "email": …}}'
            )
    if len(audience.groups) > GROUPS:
        raise InvalidRequestError(f"to: at most {GROUPS} groups are allowed")
    return audience


async def _take_bad(
    recipients: Recipients, id: str, given: dict[str, Any], place: str
) -> dict[str, str]:
    """Takes the addresses that are refused out of `given`, and says why, by channel."""
    causes = {}
    for channel, name in ADDRESS_FIELDS.items():
        if name in given:
            try:
                await recipients.check(id, {name: given[name]}, place)
            except InvalidRequestError as error:
                causes[channel] = error.message
                del given[name]
    return causes


class Notifications:
    def __init__(
        self, core: Core, planner: Planner, recipients: Recipients, replanner: Replanner
    ) -> None:
        self._database = core.database
        self._clock = core.clock
        self._vault = core.vault
        self._planner = planner
        self._recipients = recipients
        self._replanner = replanner

    async def notify(
        self,
        fields: Mapping[str, Any],
        *,
        idempotency_key: str | None = None,
        caller: Caller = LOCAL,
    ) -> Accepted:
        """Takes the fields of `NotificationRequest`, and returns once it is safely stored."""
        request = parse(_as_json(fields), NotificationRequest)
        once = key_for(idempotency_key, "notify", request, caller, self._vault)
        # A repeat gets its answer even if what it names has since become invalid.
        if once and (known := await self._database.read(idempotency.recall, once)):
            return Accepted(known.answer_for(once))
        notification, changes = await self._checked(request, self._clock.now())

        def accept(conn: Connection) -> idempotency.EarlierRequest | None:
            if once and (earlier := idempotency.claim(conn, once, notification.id)):
                return earlier
            self._replanner.replan(conn, self._planner.people.save(conn, changes))
            label = notification.session_id
            number = number_sessions(conn, [label])[label] if label else None
            stored = replace(notification, owner=caller.key_id, session_db_id=number)
            notifications.insert_notification(conn, stored)
            jobs.publish(conn, [route_job(stored)])
            return None

        heavy = len(changes) > _MANY_CHANGES
        earlier = await (self._database.write_heavy if heavy else self._database.write)(accept)
        return Accepted(earlier.answer_for(once) if earlier and once else notification.id)

    async def preview(self, /, **fields: Any) -> Preview:
        """What `notify` would decide at the instant `at`. It stores nothing."""
        request = parse(_as_json(as_written(fields)), PreviewRequest)
        at = self._clock.now() if request.at is None else parse_instant(request.at, "at")
        notification, changes = await self._checked(request, at)

        def plan(conn: Connection) -> Preview:
            audience = audience_page(conn, notification, PREVIEW_RECIPIENTS)
            people = self._planner.people.load(conn, audience.ids)
            added = {change.id for change in changes} - people.keys()
            people |= self._planner.people.load_deleted(conn, added)
            for change in changes:
                people[change.id] = change.applied_to(people.get(change.id))
            windows = bundles.windows_of(conn, audience.ids)
            if at > now(conn):
                windows = [window for window in windows if window.closes_at > at]
            plans = self._planner.plan(conn, notification, audience.ids, people, windows, at)
            joined = {group for change in changes for group in change.groups or ()}
            return Preview(
                deliveries=[_planned(each) for each in plans],
                has_more=audience.has_more,
                unknown_recipients=[id for id in audience.ids if id not in people],
                unknown_groups=[group for group in audience.spent_groups if group not in joined],
            )

        return await self._database.read(plan)

    async def get(self, id: str, *, caller: Caller = LOCAL, **filters: Any) -> NotificationRecord:
        """With a page of its deliveries, chosen by the fields of `DeliveryFilter`."""
        wanted = parse(filters, DeliveryFilter)

        def read(conn: Connection) -> NotificationRecord:
            found, shown = _find(conn, id, caller), caller.reads_content
            page = _deliveries(conn, found.id, wanted)
            return NotificationRecord(
                **msgspec.structs.asdict(_summary(found, caller)),
                to=[*found.recipients, *({"group": group} for group in found.groups)],
                channels=found.channels,
                body=found.body if shown else None,
                url=found.url if shown else None,
                data=found.data if shown else None,
                dedup_key=found.dedup_key,
                dedup_for=format_duration(found.dedup_for) if found.dedup_key else None,
                unknown_recipients=found.unknown_recipients,
                unknown_groups=found.unknown_groups,
                counts=deliveries.count_by_status(conn, found.id),
                deliveries=page.data,
                has_more=page.has_more,
            )

        return await self._database.read(read)

    async def deliveries(
        self, id: str, *, caller: Caller = LOCAL, **filters: Any
    ) -> Page[DeliveryRecord]:
        """In the order of routing. Takes the fields of `DeliveryFilter`."""
        wanted = parse(filters, DeliveryFilter)
        return await self._database.read(
            lambda conn: _deliveries(conn, _find(conn, id, caller).id, wanted)
        )

    async def list(self, *, caller: Caller = LOCAL, **filters: Any) -> Page[NotificationSummary]:
        """Newest first. Takes the fields of `NotificationFilter`."""
        wanted = parse(filters, NotificationFilter)
        equal = {n: getattr(wanted, n) for n in ("topic", "status", "severity", "session_id")}
        equal["owner"] = caller.limited_to
        page = await self._database.read(
            lambda conn: notifications.search_notifications(
                conn, wanted, equal, wanted.recipient, wanted.q, in_title=caller.reads_content
            )
        )
        return page.map(lambda row: _summary(row, caller))

    async def _checked(
        self, request: NotificationRequest, instant: int
    ) -> tuple[Notification, Sequence[RecipientChange]]:
        topic = self._planner.topics.in_effect(check_topic_name(request.topic, "topic"))
        if not request.title.strip():
            raise InvalidRequestError("title: it cannot be empty")
        if len(msgspec.json.encode(request.data)) > requests.DATA_BYTES:
            raise InvalidRequestError(f"data: at most {requests.DATA_BYTES >> 10} kB are allowed")
        channels = [*topic.channels]
        if request.channels is not None:
            channels = check_channels(request.channels, self._planner.channels, "channels")
        audience = await read_audience(self._recipients, request.to)
        lasts = request.dedup_for
        session = request.session_id and values.text(request.session_id, "session_id")
        if session == "":
            raise InvalidRequestError("session_id: it cannot be blank")
        notification = Notification(
            id=new_id(instant),
            created_at=instant,
            topic=topic.name,
            severity=request.severity or "info",
            dedup_key=request.dedup_key,
            dedup_for=DAY if lasts is None else parse_duration(lasts, "dedup_for"),
            session_id=session,
            channels=channels,
            recipients=sorted(audience.ids),
            groups=sorted(audience.groups),
            bad_addresses=audience.bad_addresses,
            title=request.title,
            body=request.body,
            url=values.web_url(request.url, "url") if request.url else None,
            data=request.data or {},
        )
        return notification, audience.changes


def _as_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Python callers may put dates, decimals and the like in `data`, which is stored as JSON."""
    try:
        data = decode_json(msgspec.json.encode(fields.get("data")))
    except UnicodeEncodeError:
        data = fields["data"]
    except (TypeError, RecursionError, OverflowError, ValueError) as error:
        raise InvalidRequestError(f"data: it cannot be stored as JSON: {error}") from None
    return {**fields, "data": data}


def _find(conn: Connection, id: str, caller: Caller) -> Notification:
    found = notifications.load_notification(conn, clean(id).lower())
    if found is None or not caller.sees(found.owner):
        raise NotFoundError(f"there is no notification {quoted(id)}")
    return found


def _summary(found: Notification | AnyRow, caller: Caller) -> NotificationSummary:
    return NotificationSummary(
        id=found.id,
        topic=found.topic,
        severity=found.severity,
        title=found.title if caller.reads_content else None,
        status=found.status,
        error=found.error,
        session_id=found.session_id,
        created_at=to_datetime(found.created_at),
    )


def _planned(plan: Plan) -> PlannedDelivery:
    return PlannedDelivery(
        recipient=plan.recipient_id,
        channel=plan.channel,
        decision=plan.decision.action,
        reason=plan.decision.reason,
        deliver_at=optional_datetime(plan.decision.deliver_at),
    )


def _deliveries(conn: Connection, id: str, wanted: DeliveryFilter) -> Page[DeliveryRecord]:
    equal = {name: getattr(wanted, name) for name in ("channel", "decision", "status")}
    equal["recipient_id"] = wanted.recipient
    return deliveries.page_of_deliveries(conn, id, equal, wanted).map(
        lambda row: DeliveryRecord(
            id=str(row.id),
            recipient=row.recipient_id,
            channel=row.channel,
            decision=row.decision,
            reason=row.reason,
            deliver_at=optional_datetime(row.deliver_at),
            status=row.status,
            error=row.error,
            email_id=row.email_id,
        )
    )
