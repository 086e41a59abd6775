"""Loads what `decide` needs, and calls it for each recipient and step. It writes no delivery."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from msgspec.structs import replace
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.suppressions import NOT_ALLOWED, RecipientScreen, suppressed_among
from mailsvc.mime.addresses import address_key
from mailsvc.router.channel import RemoteChannel
from mailsvc.router.channels.registry import ChannelRegistry
from mailsvc.router.decision import (
    Category,
    Decision,
    Destination,
    NotificationFacts,
    Severity,
    StepFacts,
    decide,
)
from mailsvc.router.dedup import already_notified
from mailsvc.router.digests.windows import Window, closing_times
from mailsvc.router.limits.definition import NEWEST, Expected, Usage
from mailsvc.router.limits.forecast import forecast_usages
from mailsvc.router.queries import Notification
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.router.recipients.store import RecipientStore
from mailsvc.router.steps.definition import Step, Steps, follow_edit, load_steps
from mailsvc.router.steps.queries import StepDelivery
from mailsvc.router.topics import Topic, Topics
from mailsvc.router.waiting import ReplanPayload, lock_config_version, replan_later
from mailsvc.store.transaction import giving_way

_THEIR_ADDRESS = "the recipient's email address is "


class PlanKey(NamedTuple):
    recipient_id: str
    channel: str
    step: int


class Plan(NamedTuple):
    """What was decided for one recipient in one step."""

    recipient_id: str
    channel: str
    #: As stored: 0 if the notification has no steps.
    step: int
    decision: Decision
    #: The open digest window that the delivery joins, if there is one.
    window: Window | None
    #: As stored: None if the notification has neither steps nor a schedule.
    due_at: int | None
    #: The step's template, which overrides the topic's.
    template: str | None
    tenant: str

    @property
    def destination(self) -> Destination:
        return Destination(self.recipient_id, self.channel, self.tenant)

    @property
    def key(self) -> PlanKey:
        return PlanKey(self.recipient_id, self.channel, self.step)


class _Question(NamedTuple):
    """What differs between the deliveries that are planned together. See `decide`."""

    key: PlanKey
    facts: NotificationFacts
    due_at: int | None
    step: StepFacts | None
    template: str | None
    not_set_up: str | None
    bad_address: str | None = None
    already_notified: Severity | None = None
    canceled: bool = False
    #: None until the delivery is stored.
    delivery_id: int | None = None


class Planner:
    def __init__(
        self,
        core: Core,
        recipient_store: RecipientStore,
        topics: Topics,
        channels: ChannelRegistry,
    ) -> None:
        self.recipient_store = recipient_store
        self.topics = topics
        self.channels = channels
        self._settings = core.settings
        self._tenants = core.tenants
        self._screen = RecipientScreen(core.config.allow_recipients)

    @property
    def version(self) -> int:
        """The version of the topics and settings that this process has cached."""
        return self._settings.version

    def replan_if_outdated(self, conn: Connection, version: int, ids: Collection[str]) -> None:
        """Queues a replan for these recipients if topics or settings changed after `version`.

        Call it after making deliveries wait, since the change's own replan cannot have seen them.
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
        """A plan for each of `ids` in each step. An id not in `recipients` is skipped."""
        topic = self.topics.in_effect(notification.topic)
        tenant = notification.tenant
        facts = topic.notification_facts(cast(Severity, notification.severity), tenant)
        problems = {
            name: self.why_not_set_up(name, topic, tenant) for name in notification.channels
        }
        steps: list[tuple[str, int, int | None, StepFacts | None, str | None]] = []
        for number, accepted in enumerate(notification.steps or ()):
            step = self._step_now(topic.name, notification.steps or (), number)
            known = _step_facts(step or accepted, notification.due_at, removed=step is None)
            template = step.template if step else None
            steps.append((accepted.channel, number, known.due_at, known, template))
        steps = steps or [(name, 0, notification.scheduled_at, None, None) for name in problems]
        notified = already_notified(conn, notification, ids)
        canceled = set(notification.canceled_for or ())
        questions = [
            _Question(
                PlanKey(id, channel, number),
                facts,
                due_at,
                known,
                template,
                problems[channel],
                notification.bad_addresses.get(id, {}).get(channel),
                notified.get(id),
                id in canceled,
            )
            for id in ids
            for channel, number, due_at, known, template in steps
        ]
        return self._answer(conn, questions, recipients, windows, instant)

    def plan_delayed(
        self,
        conn: Connection,
        delayed: Sequence[StepDelivery],
        recipients: Mapping[str, Recipient],
        windows: Sequence[Window],
        instant: int,
    ) -> list[Plan]:
        """A plan for each delivery that has been waiting for its step, due or not."""
        questions = []
        for each in delayed:
            topic, step = self.topics.in_effect(each.topic), self.step_of(each)
            removed = self._step_now(each.topic, load_steps(each.steps or ""), each.step) is None
            known = _step_facts(step, each.started_at, each, removed=removed)
            # If the channel was set up at routing, do not skip: dispatch retries until it is back.
            was_set_up = each.decision == "delay" and each.channel in self.channels
            questions.append(
                _Question(
                    PlanKey(each.recipient_id, each.channel, each.step),
                    topic.notification_facts(each.severity, each.tenant),
                    known.due_at,
                    known,
                    step.template,
                    None if was_set_up else self.why_not_set_up(each.channel, topic, each.tenant),
                    canceled=bool(each.cancel_asked),
                    delivery_id=each.id,
                )
            )
        return self._answer(conn, questions, recipients, windows, instant)

    def step_of(self, delivery: StepDelivery) -> Step:
        """The delivery's step as now declared, or as accepted if an edit has removed it."""
        if not delivery.steps:
            return Step(delivery.channel)
        accepted = load_steps(delivery.steps)
        return self._step_now(delivery.topic, accepted, delivery.step) or accepted[delivery.step]

    def unless_reason(self, delivery: StepDelivery, *, due: bool) -> str | None:
        """The reason to skip a step that is in a batch or an email, if its `unless` holds."""
        known = _step_facts(self.step_of(delivery), delivery.started_at, delivery)
        return known.unless_reason(due=due)

    def decide_when_due(
        self,
        recipient: Recipient | None,
        channel: str,
        category: Category,
        instant: int,
        usage: Usage | None = None,
    ) -> Decision:
        """Decides again for a delivery that is due: send, defer or skip. Only a limit folds it."""
        facts = self._facts(category)
        blocked, zone = self._not_allowed(recipient, channel), self._settings.current.timezone
        return decide(
            facts,
            recipient,
            channel,
            instant,
            default_timezone=zone,
            blocked=blocked,
            due=True,
            usage=usage,
        )

    def decide_while_waiting(
        self,
        recipient: Recipient | None,
        channel: str,
        category: Category,
        instant: int,
        open_windows: Mapping[str, int],
        usage: Usage | None = None,
    ) -> Decision:
        """Decides again for deliveries that are not due yet, and so may still join a digest."""
        facts = self._facts(category)
        blocked, zone = self._not_allowed(recipient, channel), self._settings.current.timezone
        return decide(
            facts,
            recipient,
            channel,
            instant,
            default_timezone=zone,
            blocked=blocked,
            open_windows=open_windows,
            usage=usage,
        )

    def why_not_set_up(self, name: str, topic: Topic, tenant: str) -> str | None:
        if name not in self.channels:
            is_deleted = name in self.channels.deleted
            return "it has been deleted" if is_deleted else "its plug-in is not installed"
        try:
            return self.channels[name].why_not_set_up(topic.for_tenant(self._tenants.get(tenant)))
        except Exception as error:  # a faulty plug-in must not hold up the other channels
            return f"its plug-in raised {type(error).__name__}"

    def why_blocked(
        self, conn: Connection, recipient: Recipient, channel: str, topic: Topic
    ) -> str | None:
        """The `blocked` that `plan` gives to `decide`, for one recipient."""
        if channel == EMAIL:
            return self._blocked_emails(conn, {recipient.id: recipient}, topic).get(recipient.id)
        return self._not_allowed(recipient, channel)

    def _facts(self, category: Category) -> NotificationFacts:
        topic = self.topics.in_effect(category.topic)
        return topic.notification_facts(category.severity, category.tenant)

    def _step_now(self, topic: str, accepted: Steps, number: int) -> Step | None:
        declared = self.topics.declared_steps(topic)
        return (follow_edit(accepted, declared) if declared else accepted)[number]

    def _answer(
        self,
        conn: Connection,
        questions: Sequence[_Question],
        recipients: Mapping[str, Recipient],
        windows: Sequence[Window],
        instant: int,
    ) -> list[Plan]:
        """Decides without limits, and then again with them if any applies."""
        blocked = {
            name: self._blocked_emails(conn, recipients, self.topics.in_effect(name))
            for name in {each.facts.topic for each in questions if each.key.channel == EMAIL}
        }
        answer = partial(self._in_order, conn, questions, recipients, windows, instant, blocked)
        plans = answer({})
        if not (limited := [plan for plan in plans if plan.decision.limit]):
            return plans
        destinations = {plan.destination for plan in limited}
        until = max(plan.decision.deliver_at or instant for plan in limited)
        return answer(forecast_usages(conn, self, destinations, recipients, windows, until))

    def _in_order(
        self,
        conn: Connection,
        questions: Sequence[_Question],
        recipients: Mapping[str, Recipient],
        windows: Sequence[Window],
        instant: int,
        blocked_emails: Mapping[str, Mapping[str, str]],
        usages: dict[Destination, Usage],
    ) -> list[Plan]:
        """Decides in order of due time, so a step sees earlier steps' windows and use of limits."""
        stored = {(window.destination, window.schedule_key): window for window in windows}
        closes = closing_times(windows)
        plans = {}
        by_time = sorted(enumerate(questions), key=lambda pair: pair[1].due_at or 0)
        for place, asked in giving_way(conn, by_time):
            id, channel, _ = asked.key
            destination = Destination(id, channel, asked.facts.tenant)
            recipient, usage = recipients.get(id), usages.get(destination)
            if usage and asked.delivery_id:
                usage = usage.for_delivery(asked.delivery_id)
            decision = decide(
                asked.facts,
                recipient,
                channel,
                instant,
                default_timezone=self._settings.current.timezone,
                not_set_up=asked.not_set_up,
                bad_address=asked.bad_address,
                blocked=(
                    blocked_emails[asked.facts.topic].get(id)
                    if channel == EMAIL
                    else self._not_allowed(recipient, channel)
                ),
                already_notified=asked.already_notified,
                open_windows=closes.get(destination),
                canceled=asked.canceled,
                step=asked.step,
                usage=usage,
            )
            if usage and not asked.delivery_id:
                usages[destination] = _with_expected(usage, decision)
            joined = None
            if decision.schedule and decision.closes_at:
                closes.setdefault(destination, {})[decision.schedule.key] = decision.closes_at
                joined = stored.get((destination, decision.schedule.key))
            plans[place] = Plan(
                *asked.key, decision, joined, asked.due_at, asked.template, destination.tenant
            )
        return [plans[place] for place in range(len(questions))]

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
        """Why a remote channel is blocked. ALLOW_RECIPIENTS keeps a staging copy from using it."""
        if channel in self.channels.deleted:
            return f"the {channel} channel has been deleted"
        if recipient is None or not isinstance(self.channels.get(channel), RemoteChannel):
            return None
        if self._screen.allows(address_key(recipient.email or "")):
            return None
        if recipient.email:
            return _THEIR_ADDRESS + NOT_ALLOWED
        return f"the recipient has no email address, and so is {NOT_ALLOWED}"


def _with_expected(usage: Usage, decision: Decision) -> Usage:
    """Adds a new delivery's message to `usage`, unless it joins a digest already expected."""
    key = decision.schedule.key if decision.schedule else None
    is_expected = key and any(
        (e.schedule_key, e.at) == (key, decision.deliver_at) for e in usage.expected
    )
    if is_expected or not (decision.limit and decision.deliver_at):
        return usage
    message = Expected(decision.deliver_at, NEWEST, decision.limit, None, key)
    return replace(usage, expected=[*usage.expected, message])


def _step_facts(
    step: Step, started_at: int, delivery: StepDelivery | None = None, *, removed: bool = False
) -> StepFacts:
    return StepFacts(
        due_at=started_at + step.delay,
        after=step.after,
        unless=step.unless,
        is_read=bool(delivery and delivery.is_read),
        earlier_sent=bool(delivery and delivery.earlier_sent),
        removed=removed,
    )
