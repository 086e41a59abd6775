"""A recipient's preference rules and unsubscribes: reading, storing and resolving them."""

from collections.abc import Collection, Container, Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.parsing import Shape, parse
from mailsvc.model.rates import Rate
from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.limits.definition import parse_limit
from mailsvc.router.recipients.quiet_hours import QuietHours, parse_quiet_hours

#: As a topic or channel: every one.
ANY = "*"
MAX_RULES = 500

_SETTINGS = ("enabled", "digest", "quiet_hours", "limit")


class _WrittenRule(Shape, frozen=True):
    topic: str = ANY
    channel: str = ANY
    tenant: str | None = None
    enabled: bool | None = None
    digest: Any = None
    quiet_hours: Any = None
    limit: Any = None


class _RulesFields(Shape, frozen=True):
    rules: list[_WrittenRule]


class Rule(Struct, frozen=True, kw_only=True):
    """None means unset, which leaves the field to a less specific rule; "off" does not."""

    topic: str = ANY
    channel: str = ANY
    #: None for every tenant's notifications, and for those of none.
    tenant: str | None = None
    enabled: bool | None = None
    digest: DigestSchedule | Literal["off"] | None = None
    quiet_hours: QuietHours | Literal["off"] | None = None
    limit: Rate | Literal["off"] | None = None


class Preference(Struct, frozen=True):
    """The result of the rules for one topic and channel. Here None means off, not unset."""

    enabled: bool
    digest: DigestSchedule | None
    quiet_hours: QuietHours | None
    limit: Rate | None = None


class Unsubscribe(NamedTuple):
    """A recipient's own opt-out; either field may be ANY.

    Store these apart from the rules: a PUT of rules must not remove one, and no rule overrides one.
    """

    topic: str
    channel: str


class TenantSwitch(NamedTuple):
    """What a recipient chose for one tenant. There it overrides the `Unsubscribe` of that name."""

    tenant: str
    topic: str
    channel: str
    is_on: bool
    at: int

    @property
    def name(self) -> Unsubscribe:
        return Unsubscribe(self.topic, self.channel)


def parse_rules(
    body: object, channels: Collection[str] | None, tenants: Container[str] | None = None
) -> tuple[Rule, ...]:
    """Reads `{"rules": [...]}`, or raises a 422 that names the field.

    `channels` are all the names that exist, set up or not; None accepts any, as it does for
    `tenants`. Topics need not be declared.
    """
    written = parse(body, _RulesFields).rules
    if len(written) > MAX_RULES:
        raise InvalidRequestError(f"rules: at most {MAX_RULES} rules are allowed")
    rules = tuple(_parse_rule(rule, f"rules[{n}]", channels) for n, rule in enumerate(written))
    for number, rule in enumerate(rules):
        if rule.tenant and tenants is not None and rule.tenant not in tenants:
            raise InvalidRequestError(
                f"rules[{number}].tenant: there is no tenant {quoted(rule.tenant)}"
            )
    _refuse_conflicts(rules)
    return rules


def rules_to_json(rules: Iterable[Rule]) -> dict[str, Any]:
    """The API's answer, which `parse_rules` reads back. Unset fields are left out."""
    return {"rules": [_rule_to_json(rule) for rule in rules]}


def dump_rules(rules: Iterable[Rule]) -> str:
    """The text to store."""
    return msgspec.json.encode(rules_to_json(rules)).decode()


@lru_cache(maxsize=256)
def load_rules(stored: str | None) -> tuple[Rule, ...]:
    """Reads `dump_rules`' text; None is no rules. Cached, since many recipients share theirs."""
    written = msgspec.json.decode(stored, type=_RulesFields).rules if stored else ()
    return tuple(_parse_rule(rule, "rules", None) for rule in written)


def resolve(
    rules: Iterable[Rule],
    topic: str,
    channel: str,
    topic_digest: DigestSchedule | None = None,
    topic_limit: Rate | None = None,
) -> Preference:
    """Takes each field from the most specific rule that sets it.

    The order is topic and channel, topic, channel, ANY, then the topic's default. Rules that name a
    tenant come before all others, so pass only those of the tenant in question.
    """
    enabled = True
    digest: DigestSchedule | str | None = topic_digest
    quiet_hours: QuietHours | str | None = None
    limit: Rate | str | None = topic_limit
    matching = [r for r in rules if r.topic in (topic, ANY) and r.channel in (channel, ANY)]
    for rule in sorted(matching, key=_specificity):
        enabled = enabled if rule.enabled is None else rule.enabled
        digest = rule.digest or digest
        quiet_hours = rule.quiet_hours or quiet_hours
        limit = rule.limit or limit
    return Preference(
        enabled,
        digest if isinstance(digest, DigestSchedule) else None,
        quiet_hours if isinstance(quiet_hours, QuietHours) else None,
        limit if isinstance(limit, Rate) else None,
    )


def is_unsubscribed(unsubscribes: Iterable[Unsubscribe], topic: str, channel: str) -> bool:
    return any(u.topic in (topic, ANY) and u.channel in (channel, ANY) for u in unsubscribes)


def _specificity(rule: Rule) -> tuple[bool, bool, bool]:
    return rule.tenant is not None, rule.topic != ANY, rule.channel != ANY


def _parse_rule(rule: _WrittenRule, field: str, channels: Collection[str] | None) -> Rule:
    if not 0 < len(rule.topic) <= limits.LABEL_CHARACTERS:
        raise InvalidRequestError(
            f"{field}.topic: must have 1 to {limits.LABEL_CHARACTERS} characters"
        )
    if ANY in rule.topic and rule.topic != ANY:
        raise InvalidRequestError(
            f'{field}.topic: {quoted(rule.topic)} would match nothing; use a whole name, or "*"'
        )
    if channels is not None and rule.channel != ANY and rule.channel not in channels:
        raise InvalidRequestError(
            f"{field}.channel: unknown channel {quoted(rule.channel)}; "
            f"use {', '.join(sorted(channels))} or *"
        )
    digest, quiet = rule.digest, rule.quiet_hours
    return Rule(
        topic=rule.topic,
        channel=rule.channel,
        tenant=None if rule.tenant == ANY else rule.tenant or None,
        enabled=rule.enabled,
        digest=None if digest is None else parse_schedule(digest, f"{field}.digest"),
        quiet_hours=None if quiet is None else parse_quiet_hours(quiet, f"{field}.quiet_hours"),
        limit=None if rule.limit is None else parse_limit(rule.limit, f"{field}.limit"),
    )


def _refuse_conflicts(rules: tuple[Rule, ...]) -> None:
    """The order of rules means nothing, so two that disagree have no right answer."""
    first: dict[tuple[str, str, str | None, str], int] = {}
    for number, rule in enumerate(rules):
        for name in _SETTINGS:
            if (value := getattr(rule, name)) is not None:
                other = first.setdefault((rule.topic, rule.channel, rule.tenant, name), number)
                if value != getattr(rules[other], name):
                    raise InvalidRequestError(
                        f"rules[{number}].{name}: rules[{other}] sets it differently "
                        "for the same topic and channel"
                    )


def _rule_to_json(rule: Rule) -> dict[str, Any]:
    written: dict[str, Any] = {"topic": rule.topic, "channel": rule.channel}
    if rule.tenant:
        written["tenant"] = rule.tenant
    for name in _SETTINGS:
        if (value := getattr(rule, name)) is not None:
            written[name] = (
                value.to_json() if isinstance(value, DigestSchedule | QuietHours) else value
            )
    if rule.limit:
        written["limit"] = str(rule.limit)
    return written
