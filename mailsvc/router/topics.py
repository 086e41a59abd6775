"""Topics: the steps, template and sender of one kind of notification. `mail.topics`."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Never

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, select

from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.mime.addresses import display, parse_address, parse_addresses
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import Shape, from_keywords
from mailsvc.model.requests import Label, PriorityName
from mailsvc.model.text import clean
from mailsvc.model.times import format_duration, parse_duration
from mailsvc.providers.selector import ProviderSelector
from mailsvc.providers.values import Rate
from mailsvc.router.decision import NotificationFacts, Severity
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.limits.definition import parse_limit
from mailsvc.router.names import check_channels, check_topic_name
from mailsvc.router.steps.definition import Step, StepFields, Steps, at_once, check_steps
from mailsvc.router.waiting import ReplanPayload, replan_later
from mailsvc.store.dialect import upsert
from mailsvc.store.tables.recipients import topics
from mailsvc.templating.library import Library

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
    limit: str | None = None
    steps: list[Step] | None = None
    priority: PriorityName | None = None


class Topic(Struct, frozen=True, kw_only=True):
    """A topic's settings. A topic that was never declared has these defaults."""

    object: Literal["topic"] = "topic"
    #: The same as `name`. Every listed object has an `id`, which paging uses.
    id: str
    name: str
    title: str | None = None
    #: With `steps`, the channels that they use.
    channels: tuple[str, ...] = DEFAULT_CHANNELS
    template: str | None = None
    from_: str | None = field(default=None, name="from")
    reply_to: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    mandatory: bool = False
    digest: str | dict[str, str] | None = None
    limit: str | None = None
    #: None if it was saved with `channels`.
    steps: tuple[Step, ...] | None = None
    priority: PriorityName | None = None

    @property
    def templates(self) -> set[str]:
        """The templates that it names, itself or in a step."""
        return set(filter(None, (self.template, *(step.template for step in self.steps or ()))))

    def notification_facts(self, severity: Severity) -> NotificationFacts:
        digest = self.digest and parse_schedule(self.digest, "digest")
        limit = self.limit and parse_limit(self.limit, "limit")
        return NotificationFacts(
            topic=self.name,
            severity=severity,
            mandatory=self.mandatory,
            digest=digest if isinstance(digest, DigestSchedule) else None,
            limit=limit if isinstance(limit, Rate) else None,
        )


class Topics:
    """The declared topics, which every process keeps in memory."""

    def __init__(
        self,
        cache: ConfigCache,
        library: Library,
        selector: ProviderSelector,
        channels: Collection[str],
    ) -> None:
        self._cache = cache
        self._library = library
        self._selector = selector
        self._channels = channels
        self._declared: dict[str, Topic] = {}
        cache.keep(Section.TOPICS, _read_topics, self._use)

    def in_effect(self, name: str) -> Topic:
        """The topic as declared, or else the defaults."""
        return self._declared.get(name) or Topic(id=name, name=name)

    def declared_steps(self, name: str) -> Steps | None:
        """The steps that waiting work follows. None if the topic is not declared."""
        topic = self._declared.get(name)
        return (topic.steps or at_once(topic.channels)) if topic else None

    def using_template(self, template: str) -> Sequence[str]:
        """The names of the topics that use it, themselves or in a step."""
        return sorted(name for name, topic in self._declared.items() if template in topic.templates)

    async def get(self, name: str) -> Topic:
        if name not in self._declared:
            raise _unknown(name)
        return self._declared[name]

    async def put(
        self,
        name: str,
        /,
        *,
        title: str | None = None,
        channels: Sequence[str] | None = None,
        template: str | None = None,
        from_: str | None = None,
        reply_to: str | Sequence[str] | None = None,
        providers: Sequence[str] | None = None,
        mandatory: bool = False,
        digest: str | Mapping[str, str] | None = None,
        limit: str | None = None,
        steps: Sequence[StepFields | Step] | None = None,
        priority: PriorityName | None = None,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> Topic:
        """Declares or replaces a topic. Its waiting deliveries are then replanned."""
        request = from_keywords(
            TopicRequest,
            unknown,
            title=title,
            channels=channels,
            template=template,
            from_=from_,
            reply_to=reply_to,
            providers=providers,
            mandatory=mandatory,
            digest=digest,
            limit=limit,
            steps=_as_written(steps),
            priority=priority,
        )
        topic = self._checked(name, request)

        def save(conn: Connection) -> None:
            _save_topic(conn, name, msgspec.json.encode(topic).decode())
            record_change(conn, caller, "topic.saved", name)
            replan_later(conn, ReplanPayload(topic=name))

        await self._cache.change(Section.TOPICS, save)
        return topic

    async def delete(self, name: str, *, caller: Caller = LOCAL) -> Deleted:
        """The topic's notifications, including those that wait, then follow the defaults.

        Steps that are waiting keep the times and conditions that they were accepted with.
        """

        def remove(conn: Connection) -> None:
            if not _delete_topic(conn, clean(name)):
                raise _unknown(name)
            record_change(conn, caller, "topic.deleted", name)
            replan_later(conn, ReplanPayload(topic=name))

        await self._cache.change(Section.TOPICS, remove)
        return Deleted("topic", name)

    async def list(
        self,
        *,
        limit: int = 20,
        after: str | None = None,
        before: str | None = None,
        **unknown: Never,
    ) -> Page[Topic]:
        """In order of name."""
        wanted = from_keywords(Paging, unknown, limit=limit, after=after, before=before)
        return wanted.of_names(self._declared).map(self.in_effect)

    def _checked(self, name: str, given: TopicRequest) -> Topic:
        check_topic_name(name, "name")
        if given.template and given.template not in self._library.names():
            raise InvalidRequestError(f"template: there is no template {quoted(given.template)}")
        for provider in given.providers or ():
            if provider not in self._selector.active_providers:
                raise InvalidRequestError(f"providers: there is no provider {quoted(provider)}")
        channels, steps = DEFAULT_CHANNELS if given.channels is None else given.channels, None
        if given.steps is not None:
            if given.channels is not None:
                raise InvalidRequestError(
                    "steps: give either steps or channels, which is short for steps that go at once"
                )
            steps = check_steps(given.steps, self._channels, self._library.names())
            channels = [step.channel for step in steps]
        digest = None if given.digest is None else parse_schedule(given.digest, "digest")
        return Topic(
            id=name,
            name=name,
            title=given.title,
            channels=tuple(check_channels(channels, self._channels, "channels")),
            template=given.template or None,
            from_=display(parse_address(given.from_, "from")) if given.from_ else None,
            reply_to=tuple(map(display, parse_addresses(given.reply_to or (), "reply_to"))),
            providers=tuple(sorted(set(given.providers or ()))),
            mandatory=given.mandatory,
            digest=digest.to_json() if isinstance(digest, DigestSchedule) else digest,
            limit=None if given.limit is None else str(parse_limit(given.limit, "limit")),
            steps=steps,
            priority=given.priority,
        )

    def _use(self, stored: dict[str, str]) -> None:
        self._declared = {name: msgspec.json.decode(t, type=Topic) for name, t in stored.items()}


def _as_written(steps: Any) -> Any:
    """Python callers may give a topic's own `Step`s, or an `after` that is a `timedelta`."""
    if not isinstance(steps, list | tuple):
        return steps
    written = [asdict(step) if isinstance(step, Step) else step for step in steps]
    for number, step in enumerate(written):
        if isinstance(step, Mapping) and isinstance(after := step.get("after"), timedelta):
            text = after and format_duration(parse_duration(after, f"steps[{number}].after"))
            written[number] = {**step, "after": text or None}
    return written


def _read_topics(conn: Connection) -> dict[str, str]:
    return dict(conn.execute(select(topics.c.name, topics.c.definition)).all())


def _save_topic(conn: Connection, name: str, definition: str) -> None:
    upsert(conn, topics, {"name": name, "definition": definition})


def _delete_topic(conn: Connection, name: str) -> bool:
    return bool(conn.execute(delete(topics).where(topics.c.name == name)).rowcount)


def _unknown(name: str) -> NotFoundError:
    return NotFoundError(f"no topic {quoted(name)} has been declared")
