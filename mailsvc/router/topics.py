"""The declared topics, which every process keeps in memory."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.mime.addresses import display, parse_address, parse_addresses
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.errors import InvalidRequestError, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page, Paging
from mailsvc.model.parsing import as_written, parse
from mailsvc.model.text import clean
from mailsvc.providers.selector import ProviderSelector
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.jobs import ReplanPayload, replan_later
from mailsvc.router.names import check_channels, check_topic_name
from mailsvc.router.queries import recipients
from mailsvc.router.topic import DEFAULT_CHANNELS, Topic, TopicRequest
from mailsvc.templating.library import Library


class Topics:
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
        cache.keep(Section.TOPICS, recipients.read_topics, self._use)

    def in_effect(self, name: str) -> Topic:
        """The topic as declared, or else the defaults."""
        return self._declared.get(name) or Topic(id=name, name=name)

    async def get(self, name: str) -> Topic:
        if name not in self._declared:
            raise _unknown(name)
        return self._declared[name]

    async def put(self, name: str, /, *, caller: Caller = LOCAL, **fields: Any) -> Topic:
        """Declares or replaces a topic. Takes the fields of `TopicRequest`."""
        topic = self._checked(name, parse(as_written(fields), TopicRequest))

        def save(conn: Connection) -> None:
            recipients.save_topic(conn, name, msgspec.json.encode(topic).decode())
            record_change(conn, caller, "topic.saved", name)
            replan_later(conn, ReplanPayload(topic=name))

        await self._cache.change(Section.TOPICS, save)
        return topic

    async def delete(self, name: str, *, caller: Caller = LOCAL) -> Deleted:
        """Its notifications, those that wait included, then follow the defaults."""

        def remove(conn: Connection) -> None:
            if not recipients.delete_topic(conn, clean(name)):
                raise _unknown(name)
            record_change(conn, caller, "topic.deleted", name)
            replan_later(conn, ReplanPayload(topic=name))

        await self._cache.change(Section.TOPICS, remove)
        return Deleted("topic", name)

    async def list(self, **paging: Any) -> Page[Topic]:
        """In order of name."""
        wanted = parse(paging, Paging)
        if wanted.before is not None:
            names = sorted((n for n in self._declared if n < wanted.before), reverse=True)
        else:
            names = sorted(name for name in self._declared if name > (wanted.after or ""))
        shown = [self._declared[name] for name in sorted(names[: wanted.limit])]
        return Page(has_more=len(names) > wanted.limit, data=shown)

    def _checked(self, name: str, given: TopicRequest) -> Topic:
        check_topic_name(name, "name")
        if given.template and given.template not in self._library.names():
            raise InvalidRequestError(f"template: there is no template {quoted(given.template)}")
        for provider in given.providers or ():
            if provider not in self._selector.active_providers:
                raise InvalidRequestError(f"providers: there is no provider {quoted(provider)}")
        channels = DEFAULT_CHANNELS if given.channels is None else given.channels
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
        )

    def _use(self, stored: dict[str, str]) -> None:
        self._declared = {name: msgspec.json.decode(t, type=Topic) for name, t in stored.items()}


def _unknown(name: str) -> NotFoundError:
    return NotFoundError(f"no topic {quoted(name)} has been declared")
