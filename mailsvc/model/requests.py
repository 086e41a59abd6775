"""The shapes of requests about email. `delivery` checks what a type alone cannot."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Required, TypeAlias, TypedDict

from msgspec import Meta, field
from msgspec.structs import force_setattr

from mailsvc.model import limits
from mailsvc.model.paging import Paging
from mailsvc.model.parsing import Shape

PriorityName: TypeAlias = Literal["high", "normal", "bulk"]
StatusName: TypeAlias = Literal["queued", "sending", "sent", "failed", "canceled", "suppressed"]
LastEvent: TypeAlias = Literal[
    "queued",
    "scheduled",
    "delivery_delayed",
    "sent",
    "delivered",
    "bounced",
    "complained",
    "failed",
    "canceled",
    "suppressed",
]
Label: TypeAlias = Annotated[str, Meta(min_length=1, max_length=limits.LABEL_CHARACTERS)]
Addresses: TypeAlias = str | list[str] | None

# Clients send numbers and nulls as header values. `SendRequest` makes them text or drops them.
if TYPE_CHECKING:
    HeaderValue: TypeAlias = str
else:
    HeaderValue = str | int | float | None


class AttachmentRequest(Shape, frozen=True, omit_defaults=True):
    #: Resend's Node SDK allows `false` for a part with no name.
    filename: str | bool | None = None
    content: Any = None
    content_type: str | None = None
    content_id: str | None = None
    inline_content_id: str | None = None
    #: A URL to fetch, which is refused.
    path: str | None = None


class Tag(Shape, frozen=True):
    name: Label
    value: Annotated[str, Meta(max_length=limits.LABEL_CHARACTERS)] = ""


class TemplateUse(Shape, frozen=True, omit_defaults=True):
    id: str
    variables: dict[str, Any] | None = None
    locale: str | None = None
    timezone: str | None = None


class SendRequest(Shape, frozen=True, omit_defaults=True):
    from_: str | None = field(default=None, name="from")
    to: Addresses = None
    cc: Addresses = None
    bcc: Addresses = None
    reply_to: Addresses = None
    subject: str | None = None
    html: str | None = None
    text: str | None = None
    headers: dict[str, HeaderValue] | None = None
    attachments: Annotated[list[AttachmentRequest], Meta(max_length=limits.ATTACHMENTS)] | None = (
        None
    )
    tags: Annotated[list[Tag], Meta(max_length=limits.TAGS)] | None = None
    scheduled_at: str | None = None
    template: TemplateUse | None = None
    priority: PriorityName | None = None
    expires_in: str | None = None
    sensitive: bool | None = None
    session_id: Label | None = None
    providers: Annotated[list[str], Meta(max_length=20)] | None = None
    tenant: Label | None = None

    def __post_init__(self) -> None:
        if self.headers and not all(type(value) is str for value in self.headers.values()):
            texts = {name: str(value) for name, value in self.headers.items() if value is not None}
            force_setattr(self, "headers", texts)


class AttachmentFields(TypedDict, total=False):
    #: The file's bytes, or base64, or a `data:` URL.
    content: Required[bytes | bytearray | memoryview | str]
    filename: str | None
    content_type: str | None
    content_id: str | None


class TagFields(TypedDict, total=False):
    name: Required[str]
    value: str


class TemplateFields(TypedDict, total=False):
    id: Required[str]
    variables: Mapping[str, Any] | None
    locale: str | None
    timezone: str | None


class EmailFields(TypedDict, total=False):
    """A `SendRequest` as Python's keyword arguments, for type checkers."""

    from_: str | None
    to: str | Sequence[str] | None
    cc: str | Sequence[str] | None
    bcc: str | Sequence[str] | None
    reply_to: str | Sequence[str] | None
    subject: str | None
    html: str | None
    text: str | None
    headers: Mapping[str, str | float | None] | None
    attachments: Sequence[AttachmentFields] | None
    tags: Sequence[TagFields] | None
    scheduled_at: datetime | str | None
    template: TemplateFields | None
    priority: PriorityName | None
    expires_in: timedelta | str | None
    sensitive: bool | None
    session_id: str | None
    providers: Sequence[str] | None
    tenant: str | None


class Reschedule(Shape, frozen=True):
    scheduled_at: str


class TestMailRequest(Shape, frozen=True):
    to: str | list[str]
    from_: str | None = field(default=None, name="from")
    provider: str | None = None
    #: Unsaved provider settings to try.
    overrides: dict[str, Any] | None = None


class FeedbackRequest(Shape, frozen=True):
    type: Literal["delivered", "bounced", "complained"]
    #: May be left out when the email has one recipient.
    address: str | None = None
    #: For a bounce: whether the mailbox is gone for good. If so, the address is suppressed.
    permanent: bool = False
    detail: str = ""


class EmailFilter(Paging, frozen=True):
    status: StatusName | None = None
    to: str | None = None
    #: `name`, or `name:value`.
    tag: str | None = None
    session_id: str | None = None
    provider: str | None = None
    template: str | None = None
    tenant: str | None = None
    last_event: LastEvent | None = None
    since: str | None = None
    until: str | None = None
    #: Text to find in the subject, sender or a recipient; or an id or Message-ID.
    q: str | None = None
