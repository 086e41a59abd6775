"""Loads what `decide` needs, and calls it for each recipient and channel. It writes no delivery."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.suppressions import NOT_ALLOWED, RecipientScreen, suppressed_among
from mailsvc.mime.addresses import address_key
from mailsvc.router.channel import Channel, RemoteChannel
from mailsvc.router.decision import Decision, Severity, decide
from mailsvc.router.digests.windows import Window
from mailsvc.router.dispatch.queries import DeliveryGroup
from mailsvc.router.queries import Notification, load_dedup_severities
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.router.recipients.store import RecipientStore, members_after
from mailsvc.router.topics import Topic, Topics
from mailsvc.router.waiting import ReplanPayload, lock_config_version, replan_later

_THEIR_ADDRESS = "the recipient's email address is "


@dataclass(frozen=True, slots=True)
class AudiencePage:
    #: In order, each once, however often they were named.
    ids: list[str]
    has_more: bool
    #: The groups that have no members on this page or after it.
    empty_groups: list[str]


class Plan(NamedTuple):
    """What was decided for one recipient on one channel."""

    recipient_id: str
    channel: str
    decision: Decision
    #: The open digest window that the delivery joins, if there is one.
    window: Window | None


def audience_page(conn: Connection, notification: Notification, size: int) -> AudiencePage:
    """The next recipients after `notification.routed_to`, with groups expanded."""
    after, named = notification.routed_to, notification.recipients
    start = bisect_right(named, after)
    found, empty = set(named[start : start + size + 1]), []
    for group in notification.groups:
        members = members_after(conn, group, after, size + 1)
        found.update(members)
        if not members:
            empty.append(group)
    return AudiencePage(sorted(found)[:size], len(found) > size, empty)


class Planner:
    def __init__(
        self,
        core: Core,
        recipient_store: RecipientStore,
        topics: Topics,
        channels: Mapping[str, Channel],
    ) -> None:
        self.recipient_store = recipient_store
        self.topics = topics
        self.channels = channels
        self._settings = core.settings
        self._screen = RecipientScreen(core.config.allow_recipients)

    @property
    def version(self) -> int:
        """The version of the topics and settings that this process has cached."""
        return self._settings.version

    def replan_if_outdated(self, conn: Connection, version: int, ids: Collection[str]) -> None:
        """Queues a replan for these recipients if topics or settings changed after `version`.

        Call it on making deliveries wait: the change's own replan could not see them yet.
        """
        if ids and version != lock_config_version(conn):
            replan_later(conn, ReplanPayload(recipients=tuple(sorted(ids))))

    def plan(
        self,
        conn: Connection,
        notification: Notification,
        ids: Sequence[str],
        recipients: Mapping[str, Recipient],
        windows: Sequence[Window],
        instant: int,
    ) -> list[Plan]:
        """A plan for each of `ids` on each channel. An id not in `recipients` is skipped."""
        topic = self.topics.in_effect(notification.topic)
        facts = topic.notification_facts(cast(Severity, notification.severity))
        problems = {name: self.why_not_set_up(name, topic) for name in notification.channels}
        key = notification.dedup_key
        notified = load_dedup_severities(conn, key, ids, notification.created_at) if key else {}
        blocked_emails = self._blocked_emails(conn, recipients, topic) if EMAIL in problems else {}
        windows_by_owner: dict[tuple[str, str], dict[str, Window]] = {}
        for each in windows:
            windows_by_owner.setdefault((each.recipient_id, each.channel), {})[
                each.schedule_key
            ] = each
        plans = []
        for id in ids:
            recipient = recipients.get(id)
            refused = notification.bad_addresses.get(id, {})
            for channel, problem in problems.items():
                own_windows = windows_by_owner.get((id, channel), {})
                blocked = (
                    blocked_emails.get(id)
                    if channel == EMAIL
                    else self._not_allowed(recipient, channel)
                )
                decision = decide(
                    facts,
                    recipient,
                    channel,
                    instant,
                    default_timezone=self._settings.current.timezone,
                    not_set_up=problem,
                    bad_address=refused.get(channel),
                    blocked=blocked,
                    already_notified=notified.get(id),
                    open_windows={key: window.closes_at for key, window in own_windows.items()},
                )
                joined = own_windows.get(decision.schedule.key) if decision.schedule else None
                plans.append(Plan(id, channel, decision, joined))
        return plans

    def decide_when_due(
        self,
        recipient: Recipient | None,
        channel: str,
        topic: str,
        severity: Severity,
        instant: int,
    ) -> Decision:
        """Decides again for a delivery that is due: send, defer or skip, but never digest."""
        facts = self.topics.in_effect(topic).notification_facts(severity)
        blocked, zone = self._not_allowed(recipient, channel), self._settings.current.timezone
        return decide(
            facts, recipient, channel, instant, default_timezone=zone, blocked=blocked, due=True
        )

    def decide_while_waiting(
        self,
        recipient: Recipient | None,
        channel: str,
        group: DeliveryGroup,
        instant: int,
        open_windows: Mapping[str, int],
    ) -> Decision:
        """Decides again for deliveries that are not due yet, and so may still join a digest."""
        facts = self.topics.in_effect(group.topic).notification_facts(group.severity)
        blocked, zone = self._not_allowed(recipient, channel), self._settings.current.timezone
        return decide(
            facts,
            recipient,
            channel,
            instant,
            default_timezone=zone,
            blocked=blocked,
            open_windows=open_windows,
        )

    def why_not_set_up(self, name: str, topic: Topic) -> str | None:
        if name not in self.channels:
            return "its plug-in is not installed"
        try:
            return self.channels[name].why_not_set_up(topic)
        except Exception as error:  # a faulty plug-in must not hold up the other channels
            return f"its plug-in raised {type(error).__name__}"

    def why_blocked(
        self, conn: Connection, recipient: Recipient, channel: str, topic: Topic
    ) -> str | None:
        """The `blocked` that `plan` gives to `decide`, for one recipient."""
        if channel == EMAIL:
            return self._blocked_emails(conn, {recipient.id: recipient}, topic).get(recipient.id)
        return self._not_allowed(recipient, channel)

    def _blocked_emails(
        self, conn: Connection, recipients: Mapping[str, Recipient], topic: Topic
    ) -> dict[str, str]:
        """By recipient, why their address may not be mailed: suppressed, or not allowed."""
        keys = {
            id: address_key(recipient.email)
            for id, recipient in recipients.items()
            if recipient.email
        }
        causes = suppressed_among(conn, set(keys.values()), optional=not topic.mandatory)
        causes |= {key: NOT_ALLOWED for key in keys.values() if not self._screen.allows(key)}
        return {id: _THEIR_ADDRESS + causes[key] for id, key in keys.items() if key in causes}

    def _not_allowed(self, recipient: Recipient | None, channel: str) -> str | None:
        """Why ALLOW_RECIPIENTS blocks a remote channel, so that a staging copy contacts nobody."""
        if recipient is None or not isinstance(self.channels.get(channel), RemoteChannel):
            return None
        if self._screen.allows(address_key(recipient.email or "")):
            return None
        if recipient.email:
            return _THEIR_ADDRESS + NOT_ALLOWED
        return f"the recipient has no email address, and so is {NOT_ALLOWED}"
