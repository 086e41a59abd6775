"""What really applies to one recipient, for each topic and channel that they may know of.

It calls the same checks as `decide`, so the preference page can't promise a message that would be
skipped.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from sqlalchemy import Connection, select, true

from mailsvc.router.decision import INBOX
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.own_choices import setting_to_json
from mailsvc.router.recipients.preferences import ANY, Unsubscribe, is_unsubscribed, resolve
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.router.topics import Topic
from mailsvc.store.tables.notifications import deliveries

#: Messages go only if it is `on` or `mandatory`.
ChannelStatus: TypeAlias = Literal[
    "on", "unsubscribed", "mandatory", "muted", "no_address", "suppressed", "unavailable"
]
#: The statuses that the recipient's own switch decides between.
SWITCHABLE = ("on", "unsubscribed")
_RECENT_DELIVERIES = 2000


class TopicChannel(Struct, frozen=True, kw_only=True):
    channel: str
    #: Their own switch for this topic and channel. `status` says what comes of it.
    subscribed: bool
    status: ChannelStatus
    #: Those in effect, whoever set them.
    digest: str | dict[str, str] | None
    quiet_hours: dict[str, Any] | None
    limit: str | None


class TopicChoices(Struct, frozen=True, kw_only=True):
    topic: str
    title: str
    mandatory: bool
    channels: list[TopicChannel]


class ChannelChoice(Struct, frozen=True, kw_only=True):
    channel: str
    #: None unless it is a named channel that has one.
    title: str | None
    #: Their own switch for the whole channel.
    subscribed: bool
    status: ChannelStatus


class DefaultChoices(Struct, frozen=True, kw_only=True):
    """What applies if they choose nothing. A topic or a channel may have its own."""

    digest: str | dict[str, str] | None
    quiet_hours: dict[str, Any] | None
    timezone: str


class ChoicesRecord(Struct, frozen=True, kw_only=True):
    object: Literal["choices"] = "choices"
    email: str | None
    locale: str | None
    #: These three are None until the recipient chooses.
    digest: str | dict[str, str] | None
    quiet_hours: str | dict[str, Any] | None
    timezone: str | None
    defaults: DefaultChoices
    channels: list[ChannelChoice]
    topics: list[TopicChoices]


def known_topics(
    conn: Connection, planner: Planner, recipient: Recipient, linked: Sequence[str], tenant: str
) -> dict[str, set[str]]:
    """The topics that the recipient may be shown, each with its channels. No other is revealed.

    These are the topics of their recent deliveries and opt-outs, those in `linked` (from the link
    that they followed), and those that a rule switches on.
    """
    recent = (
        select(deliveries.c.topic, deliveries.c.channel)
        .where(deliveries.c.recipient_id == recipient.id)
        .where(deliveries.c.tenant == tenant if tenant else true())
        .order_by(deliveries.c.notification_id.desc())
        .limit(_RECENT_DELIVERIES)
    )
    known: dict[str, set[str]] = defaultdict(set)
    for topic, channel in (
        *conn.execute(recent),
        *recipient.unsubscribes,
        *((name, EMAIL) for name in linked),
        *((rule.topic, ANY) for rule in recipient.rules if rule.enabled),
    ):
        known[topic].add(channel)
    return {
        name: {*used, *planner.topics.in_effect(name).channels}.intersection(planner.channels)
        for name, used in known.items()
        if name != ANY
    }


class Overview:
    """Describes one recipient for one tenant or none, within one transaction."""

    def __init__(
        self, conn: Connection, planner: Planner, recipient: Recipient, tenant: str
    ) -> None:
        self._tenant = tenant
        self._channels = planner.channels
        self._conn = conn
        self._planner = planner
        self._recipient = recipient
        self._rules = recipient.rules_in_effect
        self._blocks: dict[tuple[str, bool], ChannelStatus | None] = {}

    def record(self, known: Mapping[str, Collection[str]], default_zone: str) -> ChoicesRecord:
        recipient, own = self._recipient, self._recipient.choices
        topics = [self._topic(name, channels) for name, channels in known.items()]
        channels = {
            *(each.channel for topic in topics for each in topic.channels),
            *(each.channel for each in recipient.unsubscribes),
            *filter(recipient.has_address_on, self._channels),
        }.intersection(self._channels)
        default = resolve(recipient.rules, ANY, ANY)
        return ChoicesRecord(
            email=recipient.email,
            locale=recipient.locale,
            digest=setting_to_json(own.digest),
            quiet_hours=setting_to_json(own.quiet_hours),
            timezone=own.timezone,
            defaults=DefaultChoices(
                digest=setting_to_json(default.digest),
                quiet_hours=setting_to_json(default.quiet_hours),
                timezone=recipient.timezone or default_zone,
            ),
            channels=[self._channel(name, topics) for name in _in_order(channels)],
            topics=sorted(topics, key=lambda t: (t.mandatory, t.title.casefold(), t.topic)),
        )

    def _topic(self, name: str, channels: Collection[str]) -> TopicChoices:
        topic = self._planner.topics.in_effect(name)
        return TopicChoices(
            topic=name,
            title=topic.title or name,
            mandatory=topic.mandatory,
            channels=[self._topic_channel(topic, channel) for channel in _in_order(channels)],
        )

    def _topic_channel(self, topic: Topic, channel: str) -> TopicChannel:
        facts = topic.notification_facts("info")
        preference = resolve(self._rules, topic.name, channel, facts.digest, facts.limit)
        may_wait = not topic.mandatory and channel != INBOX
        return TopicChannel(
            channel=channel,
            subscribed=Unsubscribe(topic.name, channel) not in self._recipient.unsubscribes,
            status=self._status(topic, channel, is_muted=not preference.enabled),
            digest=setting_to_json(preference.digest) if may_wait else None,
            quiet_hours=setting_to_json(preference.quiet_hours) if may_wait else None,
            limit=str(preference.limit) if may_wait and preference.limit else None,
        )

    def _channel(self, name: str, topics: Sequence[TopicChoices]) -> ChannelChoice:
        whole = self._topic_channel(Topic(id=ANY, name=ANY), name)
        status = whole.status
        # A topic may have a sender, or a rule that switches it on, where other topics have none.
        if any(e.channel == name and e.status in SWITCHABLE for t in topics for e in t.channels):
            status = "on" if whole.subscribed else "unsubscribed"
        title = self._channels.title_of(name)
        return ChannelChoice(channel=name, title=title, subscribed=whole.subscribed, status=status)

    def _status(self, topic: Topic, channel: str, *, is_muted: bool) -> ChannelStatus:
        """A status that the recipient cannot change wins, since their switch then has no effect."""
        recipient = self._recipient
        if self._planner.why_not_set_up(channel, topic, self._tenant):
            return "unavailable"
        if channel != INBOX and not recipient.has_address_on(channel):
            return "no_address"
        if block := self._block(topic, channel):
            return block
        if topic.mandatory:
            return "mandatory"
        if is_muted:
            return "muted"
        is_off = is_unsubscribed(recipient.unsubscribes, topic.name, channel)
        return "unsubscribed" if is_off else "on"

    def _block(self, topic: Topic, channel: str) -> ChannelStatus | None:
        key = (channel, topic.mandatory)
        if key not in self._blocks:
            why = self._planner.why_blocked(self._conn, self._recipient, channel, topic)
            block: ChannelStatus = "suppressed" if channel == EMAIL else "unavailable"
            self._blocks[key] = block if why else None
        return self._blocks[key]


def _in_order(channels: Collection[str]) -> list[str]:
    return sorted(channels, key=lambda name: (name != EMAIL, name != INBOX, name))
