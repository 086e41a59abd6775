"""A recipient as the router works with one, and a validated change to one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError
from mailsvc.router.recipients.own_choices import NO_CHOICES, OwnChoices
from mailsvc.router.recipients.preferences import Rule, TenantSwitch, Unsubscribe

EMAIL = "email"


@dataclass(frozen=True, slots=True)
class Recipient:
    id: str
    email: str | None = None
    name: str | None = None
    locale: str | None = None
    #: As the application gave it, like `rules`. Their own `choices` come first.
    timezone: str | None = None
    #: By channel, other than email. These are secrets, since a URL may hold a token.
    addresses: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    rules: Sequence[Rule] = ()
    unsubscribes: Sequence[Unsubscribe] = ()
    link_salt: str | None = None
    choices: OwnChoices = NO_CHOICES
    #: JSON, left as text since only a template needs it.
    data: str | None = None
    tenant_switches: Sequence[TenantSwitch] = ()

    def within(self, tenant: str) -> "Recipient":
        """With only the rules and unsubscribes that apply to that tenant, which may be empty."""
        switches = {each.name: each.is_on for each in self.tenant_switches if each.tenant == tenant}
        rules = [rule for rule in self.rules if rule.tenant in (None, tenant)]
        if not switches and len(rules) == len(self.rules):
            return self
        switches = dict.fromkeys(self.unsubscribes, False) | switches
        unsubscribes = [name for name, is_on in switches.items() if not is_on]
        return replace(self, rules=rules, unsubscribes=unsubscribes)

    @property
    def timezone_in_effect(self) -> str | None:
        return self.choices.timezone or self.timezone

    @property
    def rules_in_effect(self) -> Sequence[Rule]:
        return self.choices.over(self.rules)

    def has_address_on(self, channel: str) -> bool:
        return channel in self.addresses or (channel == EMAIL and bool(self.email))


@dataclass(frozen=True, slots=True)
class RecipientChange:
    """Validated values to save on a recipient. Fields that it does not name stay as they are."""

    id: str
    #: New values for any of `email`, `name`, `locale`, `timezone` and `data`.
    fields: Mapping[str, Any]
    #: By channel; an empty list removes them.
    addresses: Mapping[str, Sequence[str]] = field(repr=False)
    groups: Sequence[str] | None
    #: Whether to remove the addresses on the channels that `addresses` does not name.
    replaces: bool = False

    def applied_to(self, recipient: Recipient | None) -> Recipient:
        kept = recipient.addresses if recipient and not self.replaces else {}
        addresses = {name: found for name, found in {**kept, **self.addresses}.items() if found}
        if recipient is None:
            return Recipient(self.id, addresses=addresses, **self.fields)
        return replace(recipient, addresses=addresses, **self.fields)


def check_memberships(changes: Iterable[RecipientChange], field: str) -> None:
    """Limits the groups that one request gives, since saving them holds up every other write."""
    count = sum(len(change.groups or ()) for change in changes)
    if count > limits.MEMBERSHIPS:
        raise InvalidRequestError(
            f"{field}: the recipients' groups may number at most {limits.MEMBERSHIPS:,} together; "
            "save them in several requests"
        )
