"""Accepts a notification, or previews it: the request, its validation, and the first write."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from mailsvc.model import limits
from mailsvc.model.clock import optional_datetime
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.parsing import Shape, decode_json, parse
from mailsvc.model.requests import Label
from mailsvc.router.decision import Severity
from mailsvc.router.names import check_name
from mailsvc.router.planning import Plan
from mailsvc.router.recipients.admin import ADDRESS_FIELDS, Recipients
from mailsvc.router.recipients.recipient import RecipientChange

AUDIENCE_ENTRIES = 1000
GROUPS = 100
BODY_CHARACTERS = 100_000
DATA_BYTES = 256 * 1024
PREVIEW_RECIPIENTS = 1000
#: Saving more recipients than this is done off the event loop.
_MANY_CHANGES = 50


class NotificationRequest(Shape, frozen=True, kw_only=True):
    topic: str
    #: Each is a recipient's id, `{"group": name}`, or `{"id": …}` with fields to save.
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


class PreviewRequest(NotificationRequest, frozen=True, kw_only=True):
    #: The instant to judge it at; now if left out.
    at: str | None = None


class GroupEntry(Shape, frozen=True):
    group: str


class Accepted(Struct, frozen=True):
    id: str


class PlannedDelivery(Struct, frozen=True, kw_only=True):
    recipient: str
    channel: str
    #: `send`, `digest`, `defer` or `skip`.
    decision: str
    reason: str
    deliver_at: datetime | None


class Preview(Struct, frozen=True, kw_only=True):
    deliveries: list[PlannedDelivery]
    #: Whether the audience goes on past the recipients shown.
    has_more: bool
    unknown_recipients: list[str]
    unknown_groups: list[str]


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


def _as_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Python callers may put dates, decimals and the like in `data`, which is stored as JSON."""
    try:
        data = decode_json(msgspec.json.encode(fields.get("data")))
    except UnicodeEncodeError:
        data = fields["data"]
    except (TypeError, RecursionError, OverflowError, ValueError) as error:
        raise InvalidRequestError(f"data: it cannot be stored as JSON: {error}") from None
    return {**fields, "data": data}


def _planned(plan: Plan) -> PlannedDelivery:
    return PlannedDelivery(
        recipient=plan.recipient_id,
        channel=plan.channel,
        decision=plan.decision.action,
        reason=plan.decision.reason,
        deliver_at=optional_datetime(plan.decision.deliver_at),
    )
