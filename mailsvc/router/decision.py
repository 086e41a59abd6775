"""The one pure function that says whether and when a recipient gets a notification.

Preview, routing, steps, dispatch, replanning and the gate all call `decide`, through `Planner`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from mailsvc.model.rates import Rate
from mailsvc.router.digests.schedule import DigestSchedule
from mailsvc.router.limits.definition import Usage, overflow_period, overflow_schedule
from mailsvc.router.recipients.preferences import Preference, is_unsubscribed, resolve
from mailsvc.router.recipients.recipient import EMAIL, Recipient
from mailsvc.templating.locales import time_zone

Severity = Literal["info", "warning", "critical"]
Action = Literal["send", "digest", "defer", "skip", "delay"]
Condition = Literal["read", "sent"]

SEVERITY_RANK: Mapping[Severity, int] = {"info": 0, "warning": 1, "critical": 2}
INBOX = "inbox"
NO_RECIPIENT = "the recipient is unknown or has been deleted"
CANCELED = "the notification was canceled"

_UNLESS = {"read": "it has been read in the inbox", "sent": "an earlier step has been sent"}


class Category(NamedTuple):
    """What a waiting delivery keeps of its notification, which is enough to decide it again."""

    topic: str
    severity: Severity
    #: Empty for none.
    tenant: str


class Destination(NamedTuple):
    """A recipient on one channel, for one tenant. Each has its own digest windows and limits."""

    recipient_id: str
    channel: str
    #: Empty for none.
    tenant: str


class NotificationFacts(Struct, frozen=True, kw_only=True):
    """What `decide` needs of a notification and its topic. It is the same for a whole audience."""

    topic: str
    severity: Severity = "info"
    #: Empty for none.
    tenant: str = ""
    #: Whether the topic overrides mutes, unsubscribes, digests, limits and quiet hours.
    mandatory: bool = False
    #: The topic's default, for recipients with no rule about digests.
    digest: DigestSchedule | None = None
    #: Likewise, for recipients with no rule about limits.
    limit: Rate | None = None


class StepFacts(Struct, frozen=True, kw_only=True):
    """What `decide` needs of one step, for one recipient."""

    due_at: int
    #: The delay as the topic spells it, such as "10m". It is only quoted in the reason.
    after: str | None = None
    unless: Condition | None = None
    is_read: bool = False
    earlier_sent: bool = False
    #: Whether an edit has taken the step out of its topic.
    removed: bool = False

    def unless_reason(self, *, due: bool) -> str | None:
        """The reason to skip the step, if its `unless` holds.

        `sent` is judged only when the step is `due`, since until then a bounce may undo it.
        """
        holds = {"read": self.is_read, "sent": self.earlier_sent and due}
        return _UNLESS[self.unless] if self.unless and holds[self.unless] else None


class Decision(Struct, frozen=True):
    #: The API's `decision`.
    action: Action
    #: Plain English, to store and show.
    reason: str
    #: When it really goes, after any window and quiet hours. None only for a skip.
    deliver_at: int | None = None
    #: For a digest: it belongs in the window for its `Destination` and `schedule.key`, which
    #: closes at `closes_at`. That is before `deliver_at` if the close falls in quiet hours.
    schedule: DigestSchedule | None = None
    closes_at: int | None = None
    #: For a skip: it is an email to an address that may not be mailed.
    suppressed: bool = False
    #: For a step that is not due: this is what will happen as things stand, and may yet change.
    undecided: bool = False
    #: The limit that it is counted against when it goes. None if it is over that limit.
    limit: Rate | None = None

    @property
    def is_overflow(self) -> bool:
        """Whether it is folded because it is over a limit."""
        return bool(self.schedule and overflow_period(self.schedule.key))


def decide(
    notification: NotificationFacts,
    recipient: Recipient | None,
    channel: str,
    now: int,
    *,
    default_timezone: str = "UTC",
    not_set_up: str | None = None,
    bad_address: str | None = None,
    blocked: str | None = None,
    already_notified: Severity | None = None,
    open_windows: Mapping[str, int] | None = None,
    due: bool = False,
    canceled: bool = False,
    step: StepFacts | None = None,
    usage: Usage | None = None,
) -> Decision:
    """Send, fold into a digest, defer, delay or skip, for one recipient on one channel at `now`.

    `recipient` is None for a recipient who is unknown or has been deleted.

    `default_timezone` is the service's, for a recipient who has none.

    `not_set_up` is why the channel can't be used, such as "no email provider is set up".

    `bad_address` is why the address that the notification gave for this channel was refused.

    `blocked` is why the service may not contact the recipient on this channel, whatever the topic.

    `already_notified` is the highest severity with which this `dedup_key` reached the recipient
    (in another notification, and not as a skip) within `dedup_for`.

    `open_windows` maps `DigestSchedule.key` to the closing time of each of the recipient's open
    windows on this channel, for this tenant. An overdue one is joined too, and goes at once.

    `due` is for work that was routed earlier: a deferred delivery, each item of a closing digest,
    and every attempt or retry. Pass the recipient as they are now. Such work is neither folded nor
    a duplicate, so the answer is send, defer (ask again at `deliver_at`) or skip.

    `canceled` is whether the notification was canceled for this recipient.

    `step` is for a step that has not been decided yet. If it is not due, the answer is what would
    be decided when it is: `delay` with the time at which it would really go, or else `skip`.

    `usage` is what the recipient has had on this channel. With it, what is over a limit is folded,
    even if it is `due`. Leave it out for what has been counted, or to learn which limit applies.
    """
    if recipient is None:
        return Decision("skip", NO_RECIPIENT)
    if canceled:
        return Decision("skip", CANCELED)
    recipient = recipient.within(notification.tenant)
    rank = SEVERITY_RANK[notification.severity]
    is_duplicate = already_notified and not due and rank <= SEVERITY_RANK[already_notified]
    # A duplicate or a refused address skips every step at once, since waiting cannot change it.
    if step and not (is_duplicate or bad_address):
        ask = partial(
            decide,
            notification,
            recipient,
            channel,
            default_timezone=default_timezone,
            not_set_up=not_set_up,
            blocked=blocked,
            usage=usage,
        )
        if step.removed:
            return Decision("skip", "the topic no longer has this step")
        if reason := step.unless_reason(due=step.due_at <= now):
            return _for_step(step, Decision("skip", reason), now)
        if step.due_at > now and open_windows:
            rules = recipient.rules_in_effect
            quiet = resolve(rules, notification.topic, channel).quiet_hours
            zone = time_zone(recipient.timezone_in_effect or default_timezone)
            # A window that would close in quiet hours stays open until they end.
            open_windows = {
                key: closes_at
                for key, closes_at in open_windows.items()
                if (quiet.next_free(closes_at, zone) if quiet else closes_at) >= step.due_at
            }
        return _for_step(step, ask(max(step.due_at, now), open_windows=open_windows), now)
    if not_set_up is not None:
        return Decision("skip", f"the {channel} channel is not set up: {not_set_up}")
    if bad_address is not None:
        return Decision("skip", f"the {channel} address given was refused: {bad_address}")
    if channel != INBOX and not recipient.has_address_on(channel):
        return Decision("skip", f"the recipient has no {channel} address")
    if is_duplicate:
        return Decision(
            "skip",
            f"a duplicate: this dedup_key already reached the recipient as {already_notified}",
        )
    rules = recipient.rules_in_effect
    preference = resolve(
        rules, notification.topic, channel, notification.digest, notification.limit
    )
    if not notification.mandatory:
        if is_unsubscribed(recipient.unsubscribes, notification.topic, channel):
            return Decision("skip", f"the recipient has unsubscribed from this topic on {channel}")
        if not preference.enabled:
            return Decision("skip", f"the recipient's preferences mute this topic on {channel}")
    if blocked is not None:
        return Decision("skip", blocked, suppressed=channel == EMAIL)
    if notification.mandatory:
        return Decision("send", "the topic is mandatory, so preferences do not apply", now)
    if channel == INBOX:
        return Decision("send", "the inbox gets everything at once", now)
    if notification.severity == "critical":
        return Decision("send", "it is critical, so it passes digests, limits and quiet hours", now)
    zone = time_zone(recipient.timezone_in_effect or default_timezone)
    if preference.digest and not due:
        decision = _fold(preference.digest, preference, zone, now, open_windows or {})
    elif (quiet := preference.quiet_hours) and (free_at := quiet.next_free(now, zone)) > now:
        reason = f"it waits for the end of quiet hours ({quiet}, {zone})"
        decision = Decision("defer", reason, free_at)
    elif preference.limit and usage:
        decision = Decision("send", f"it is within the limit of {preference.limit}", now)
    else:
        decision = Decision("send", "no preference holds it back", now)
    return _apply_limit(decision, preference, usage, zone, now)


def _apply_limit(
    decision: Decision, preference: Preference, usage: Usage | None, zone: ZoneInfo, now: int
) -> Decision:
    """Applies the limit: a message that is over it waits in a digest until the period ends."""
    limit, digest, goes_at = preference.limit, decision.schedule, decision.deliver_at or now
    if not limit:
        return decision
    ends_at = None
    if usage and digest:
        ends_at = usage.full_until(limit, goes_at, digest.key)
    elif usage:
        ends_at = usage.full_until(limit, now) or usage.full_until(limit, goes_at)
    if not ends_at:
        return replace(decision, limit=limit)
    deliver_at, waits = _after_quiet_hours(preference, zone, ends_at)
    if digest:
        # It stays in its window, which is judged again when it closes.
        reason = f"it is folded into a digest ({digest}) that the limit of {limit} holds"
        return replace(
            decision, reason=f"{reason} until the period's end{waits}", deliver_at=deliver_at
        )
    reason = f"it is over the limit of {limit}, so it is folded into a digest at the period's end"
    overflow = overflow_schedule(limit.period, ends_at)
    return Decision("digest", reason + waits, deliver_at, overflow, ends_at)


def _for_step(step: StepFacts, decision: Decision, now: int) -> Decision:
    """Adds the step's delay and `unless` to `decision`, which was made for the step's due time."""
    unless = f", unless {_UNLESS[step.unless]} by then" if step.unless else ""
    if step.due_at <= now:
        waits = decision.action in ("digest", "defer")
        return replace(decision, reason=decision.reason + unless) if waits else decision
    if decision.action == "skip":
        reason = f"{decision.reason}; this is judged again when the step is due, after {step.after}"
        return Decision("skip", reason, undecided=True)
    then = "it goes" if decision.action == "send" else decision.reason
    reason = f"the step waits {step.after}, and then {then}{unless}"
    return replace(decision, action="delay", reason=reason, undecided=True)


def _fold(
    schedule: DigestSchedule,
    preference: Preference,
    zone: ZoneInfo,
    now: int,
    open_windows: Mapping[str, int],
) -> Decision:
    closes_at = open_windows.get(schedule.key)
    if closes_at is None:
        closes_at = schedule.next_close(now, zone)
    deliver_at, waits = _after_quiet_hours(preference, zone, max(closes_at, now))
    reason = f"it is folded into a digest ({schedule}){waits}"
    return Decision("digest", reason, deliver_at, schedule, closes_at)


def _after_quiet_hours(preference: Preference, zone: ZoneInfo, ready_at: int) -> tuple[int, str]:
    """When a digest that is ready may go, and what that adds to its reason."""
    quiet = preference.quiet_hours
    if quiet and (free_at := quiet.next_free(ready_at, zone)) > ready_at:
        return free_at, f", which waits for the end of quiet hours ({quiet}, {zone})"
    return ready_at, ""


def combine_decisions(decisions: Sequence[Decision]) -> Decision:
    """One decision for items sent as one message: the latest that is not a skip, if any."""
    wanted = [decision for decision in decisions if decision.action != "skip"]
    return max(wanted, key=lambda decision: decision.deliver_at or 0, default=decisions[0])
