"""A topic: how one kind of notification travels."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from mailsvc.model.parsing import Shape
from mailsvc.model.requests import Label
from mailsvc.router.decision import NotificationFacts, Severity
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule

DEFAULT_CHANNELS = ("email", "inbox")


class TopicRequest(Shape, frozen=True):
    #: What recipients see on their preference page, in place of the name.
    title: Label | None = None
    channels: list[str] | None = None
    template: str | None = None
    from_: str | None = field(default=None, name="from")
    reply_to: str | list[str] | None = None
    providers: Annotated[list[str], Meta(max_length=20)] | None = None
    mandatory: bool = False
    digest: str | dict[str, Any] | None = None


class Topic(Struct, frozen=True, kw_only=True):
    """One that was never declared has these defaults."""

    object: Literal["topic"] = "topic"
    #: The name again, as lists and deletes have it.
    id: str
    name: str
    title: str | None = None
    channels: tuple[str, ...] = DEFAULT_CHANNELS
    template: str | None = None
    from_: str | None = field(default=None, name="from")
    reply_to: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    mandatory: bool = False
    digest: str | dict[str, str] | None = None

    def notice(self, severity: Severity) -> NotificationFacts:
        digest = self.digest and parse_schedule(self.digest, "digest")
        return NotificationFacts(
            topic=self.name,
            severity=severity,
            mandatory=self.mandatory,
            digest=digest if isinstance(digest, DigestSchedule) else None,
        )
