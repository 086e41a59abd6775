"""What callers write about recipients and notifications."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import UNSET, Meta, UnsetType, field

from mailsvc.model import limits
from mailsvc.model.paging import Paging
from mailsvc.model.parsing import Shape
from mailsvc.model.requests import Label
from mailsvc.router.decision import Action, Severity

AUDIENCE_ENTRIES = 1000
GROUPS = 100
BODY_CHARACTERS = 100_000
DATA_BYTES = 256 * 1024

NotificationStatus: TypeAlias = Literal["routing", "routed", "failed", "canceled"]
DeliveryStatusName: TypeAlias = Literal[
    "skipped", "waiting", "queued", "sending", "sent", "failed", "canceled", "suppressed"
]
_Address: TypeAlias = Annotated[str, Meta(min_length=1, max_length=4096)]
_Addresses: TypeAlias = Annotated[list[_Address], Meta(max_length=10)]


class RecipientRequest(Shape, frozen=True):
    email: str | UnsetType | None = UNSET
    name: Annotated[str, Meta(max_length=limits.LABEL_CHARACTERS)] | UnsetType | None = UNSET
    locale: str | UnsetType | None = UNSET
    timezone: str | UnsetType | None = UNSET
    groups: Annotated[list[str], Meta(max_length=1000)] | UnsetType | None = UNSET
    webhook_url: str | UnsetType | None = UNSET
    apprise_urls: _Addresses | UnsetType | None = UNSET
    #: On plug-in channels, by the channel's name.
    addresses: dict[str, _Addresses] | UnsetType | None = UNSET


class RecipientFilter(Paging, frozen=True):
    #: Text to find in the id, address or name.
    q: str | None = None
    group: str | None = None


class PreferencesRequest(Shape, frozen=True):
    rules: list[dict[str, Any]]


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


class NotificationFilter(Paging, frozen=True):
    topic: str | None = None
    status: NotificationStatus | None = None
    severity: Severity | None = None
    recipient: str | None = None
    session_id: str | None = None
    #: Text to find in the title or topic; or an id.
    q: str | None = None


class DeliveryFilter(Paging, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 100
    recipient: str | None = None
    channel: str | None = None
    decision: Action | None = None
    status: DeliveryStatusName | None = None


class InboxFilter(Paging, frozen=True):
    status: Literal["unread"] | None = None


class MarkReadRequest(Shape, frozen=True):
    ids: Annotated[list[str], Meta(max_length=1000)] | None = None
    all_: bool = field(default=False, name="all")
