"""What callers read about recipients, notifications and inboxes."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from mailsvc.model.paging import Page
from mailsvc.router.channel import Item


class RecipientRecord(Struct, frozen=True, kw_only=True):
    object: Literal["recipient"] = "recipient"
    id: str
    email: str | None
    name: str | None
    locale: str | None
    timezone: str | None
    groups: list[str]
    #: Those that can reach the recipient. The addresses on them are never shown.
    channels: list[str]
    created_at: datetime
    updated_at: datetime


class Preferences(Struct, frozen=True):
    rules: list[dict[str, Any]]


class UnsubscribeRecord(Struct, frozen=True):
    #: Either may be `*`.
    topic: str
    channel: str


class DigestRecord(Struct, frozen=True, kw_only=True):
    """A digest that is waiting."""

    id: str
    channel: str
    schedule: str | dict[str, str]
    items: int
    topics: list[str]
    #: After any quiet hours.
    deliver_at: datetime


class RecipientWebhookSecret(Struct, frozen=True):
    signing_secret: str


class Accepted(Struct, frozen=True):
    id: str


class PlannedDelivery(Struct, frozen=True, kw_only=True):
    recipient: str
    channel: str
    #: `send`, `digest`, `defer` or `skip`.
    decision: str
    reason: str
    deliver_at: datetime | None


class DeliveryRecord(PlannedDelivery, frozen=True, kw_only=True):
    id: str
    #: `skipped`, `waiting`, `queued`, `sending`, `sent`, `failed`, `canceled` or `suppressed`.
    status: str
    error: str | None
    email_id: str | None


class Preview(Struct, frozen=True, kw_only=True):
    deliveries: list[PlannedDelivery]
    #: Whether the audience goes on past the recipients shown.
    has_more: bool
    unknown_recipients: list[str]
    unknown_groups: list[str]


class NotificationSummary(Struct, frozen=True, kw_only=True):
    object: Literal["notification"] = "notification"
    id: str
    topic: str
    severity: str
    #: None for a caller that may read no content.
    title: str | None
    #: `routing`, `routed`, `failed` or `canceled`.
    status: str
    error: str | None
    session_id: str | None
    created_at: datetime


class NotificationRecord(NotificationSummary, frozen=True, kw_only=True):
    to: list[str | dict[str, str]]
    channels: list[str]
    body: str | None
    url: str | None
    data: dict[str, Any] | None
    dedup_key: str | None
    dedup_for: str | None
    unknown_recipients: list[str]
    #: Those that had no members.
    unknown_groups: list[str]
    #: Of all its deliveries, by status.
    counts: dict[str, int]
    deliveries: list[DeliveryRecord]
    #: Whether there are more deliveries than these.
    has_more: bool


class InboxItem(Item, frozen=True, kw_only=True):
    object: Literal["inbox_item"] = "inbox_item"
    read: bool
    read_at: datetime | None


class InboxPage(Page[InboxItem], frozen=True, kw_only=True):
    #: In the whole inbox.
    unread: int


class MarkedRead(Struct, frozen=True):
    marked: int
    unread: int
