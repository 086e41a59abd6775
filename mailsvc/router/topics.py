"""Topics: the steps, template and sender of one kind of notification. `mail.topics`."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Never

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, delete, select

from mailsvc.config.audit import record_change
from mailsvc.config.cache import Section
from mailsvc.config.core import Core
from mailsvc.config.tenants import Tenant
from mailsvc.mime.addresses import display, parse_address, parse_addresses
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.errors import (
    ConfigError,
    ConflictError,
    InvalidRequestError,
    Mistakes,
    NotFoundError,
    quoted,
)
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import Shape, from_keywords, parse
from mailsvc.model.rates import Rate
from mailsvc.model.requests import Label, PriorityName
from mailsvc.model.text import clean, one_line
from mailsvc.model.times import format_duration, parse_duration
from mailsvc.providers.selector import ProviderSelector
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
    #: `boot` for one in the config file, which can be changed only there.
    source: str = "saved"

    @property
    def templates(self) -> set[str]:
        """The templates that it names, itself or in a step."""
        return set(filter(None, (self.template, *(step.template for step in self.steps or ()))))

    def for_tenant(self, tenant: Tenant | None) -> "Topic":
        """With the tenant's sender and providers in place of its own, where the tenant has any."""
        if tenant is None:
            return self
        own = {name: getattr(tenant, name) for name in ("from_", "reply_to", "providers")}
        return replace(self, **{name: value for name, value in own.items() if value})

    def notification_facts(self, severity: Severity, tenant: str = "") -> NotificationFacts:
        digest = self.digest and parse_schedule(self.digest, "digest")
        limit = self.limit and parse_limit(self.limit, "limit")
        return NotificationFacts(
            topic=self.name,
            severity=severity,
            tenant=tenant,
            mandatory=self.mandatory,
            digest=digest if isinstance(digest, DigestSchedule) else None,
            limit=limit if isinstance(limit, Rate) else None,
        )


class Topics:
    """The declared topics, which every process keeps in memory."""

    def __init__(
        self,
        core: Core,
        library: Library,
        selector: ProviderSelector,
        channels: Collection[str],
    ) -> None:
        self._cache = core.cache
        self._library = library
        self._selector = selector
        self._channels = channels
        self.from_config = topics_in_config(core)
        self._declared = self.from_config
        core.cache.keep(Section.TOPICS, read_saved_topics, self._use)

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

    def using_provider(self, provider: str) -> Sequence[str]:
        return sorted(name for name, topic in self._declared.items() if provider in topic.providers)

    def problems(self) -> Sequence[str]:
        """A sentence for each channel, template or provider that a topic names, and is missing.

        These do not stop the start, since a topic in the config file may name what is saved later.
        """
        templates, providers = self._library.names(), self._selector.active_providers
        return [
            f"the topic {quoted(topic.name)} names the {noun} {quoted(name)}, which does not exist"
            for topic in self._declared.values()
            for noun, named, known in (
                ("channel", topic.channels, self._channels),
                ("template", sorted(topic.templates), templates),
                ("provider", topic.providers, providers),
            )
            for name in named
            if name not in known
        ]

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
        self._refuse_from_config(name)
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
        mistakes = Mistakes()
        with mistakes:
            topic = _checked(name, request, self._channels, self._library.names())
        with mistakes:
            self._selector.check_names(request.providers or ())
        mistakes.raise_if_any()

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
        self._refuse_from_config(name)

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

    def _refuse_from_config(self, name: str) -> None:
        if name in self.from_config:
            raise ConflictError(f"the topic {quoted(name)} is in the config file; change it there")

    def _use(self, saved: dict[str, Topic]) -> None:
        self._declared = saved | self.from_config


def topics_in_config(core: Core) -> dict[str, Topic]:
    """The topics in the config file, by name. Each overrides a saved topic of the same name."""
    return {name: _from_config(name, table) for name, table in core.config.topics.items()}


def read_saved_topics(conn: Connection) -> dict[str, Topic]:
    rows = conn.execute(select(topics.c.name, topics.c.definition))
    return {name: msgspec.json.decode(definition, type=Topic) for name, definition in rows}


def _checked(
    name: str, given: TopicRequest, channels: Collection[str], templates: Collection[str]
) -> Topic:
    """Checks all but the providers, and reports every mistake."""
    mistakes, found = Mistakes(), dict[str, Any]()
    with mistakes:
        check_topic_name(name, "name")
    with mistakes:
        if given.template and given.template not in templates:
            raise InvalidRequestError(f"template: there is no template {quoted(given.template)}")
    with mistakes:
        named = DEFAULT_CHANNELS if given.channels is None else given.channels
        if given.steps is not None:
            if given.channels is not None:
                raise InvalidRequestError(
                    "steps: give either steps or channels, which is short for steps that go at once"
                )
            found["steps"] = check_steps(given.steps, channels, templates)
            named = [step.channel for step in found["steps"]]
        found["channels"] = tuple(check_channels(named, channels, "channels"))
    with mistakes:
        digest = None if given.digest is None else parse_schedule(given.digest, "digest")
        found["digest"] = digest.to_json() if isinstance(digest, DigestSchedule) else digest
    with mistakes:
        found["from_"] = display(parse_address(given.from_, "from")) if given.from_ else None
    with mistakes:
        found["reply_to"] = tuple(map(display, parse_addresses(given.reply_to or (), "reply_to")))
    with mistakes:
        found["limit"] = None if given.limit is None else str(parse_limit(given.limit, "limit"))
    mistakes.raise_if_any()
    return Topic(
        id=name,
        name=name,
        title=given.title,
        template=given.template or None,
        providers=tuple(sorted(set(given.providers or ()))),
        mandatory=given.mandatory,
        priority=given.priority,
        **found,
    )


def _from_config(name: str, table: Mapping[str, Any]) -> Topic:
    """Assumes that its channels and templates exist. `Topics.problems` reports any that do not."""
    try:
        given = parse(dict(table), TopicRequest)
        steps = given.steps or ()
        channels = {*DEFAULT_CHANNELS, *(given.channels or ()), *(step.channel for step in steps)}
        templates = set(filter(None, (given.template, *(step.template for step in steps))))
        return replace(_checked(name, given, channels, templates), source="boot")
    except InvalidRequestError as error:
        raise ConfigError(f"[topics.{one_line(name)}] {error.message}") from None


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


def _save_topic(conn: Connection, name: str, definition: str) -> None:
    upsert(conn, topics, {"name": name, "definition": definition})


def _delete_topic(conn: Connection, name: str) -> bool:
    return bool(conn.execute(delete(topics).where(topics.c.name == name)).rowcount)


def _unknown(name: str) -> NotFoundError:
    return NotFoundError(f"no topic {quoted(name)} has been declared")
