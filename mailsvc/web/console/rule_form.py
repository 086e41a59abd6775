"""The form for one of a recipient's rules, and what saving it does to the list of them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from mailsvc.model.errors import InvalidRequestError
from mailsvc.router.recipients.preferences import ANY
from mailsvc.web.console.forms import PostedForm, optional_bool, read_digest
from mailsvc.web.forms import Checkboxes, Form, ticked

_Rule: TypeAlias = dict[str, Any]
#: A topic, a channel, and a tenant, which may be empty.
RuleScope: TypeAlias = tuple[str, str, str]

_SCOPE = ("topic", "channel", "tenant")
#: Matched against the whole field: ignoring a trailing "pm" would be twelve hours wrong.
_PERIOD = re.compile(r"([0-9:]+)\s*(?:to|[-\u2013])\s*([0-9:]+)", re.IGNORECASE)


class RuleForm(Form):
    verbatim = ("of_topic",)

    #: The rule that is being edited. All are empty when one is added.
    of_topic: str = ""
    of_channel: str = ""
    of_tenant: str = ""
    tenant: str = ""
    topic: str = ""
    channel: str = ""
    enabled: str = ""
    digest: str = ""
    quiet_hours: str = ""
    days: Checkboxes = ""
    limit: str = ""

    def applied_to(self, rules: Sequence[_Rule], posted: PostedForm) -> list[_Rule]:
        """The rules to save. Only what was typed changes: the rest of each rule stays."""
        by_scope = rules_by_scope(rules)
        old = (self.of_topic, self.of_channel, self.of_tenant)
        new = (self.topic or ANY, self.channel or ANY, self.tenant)
        settings = self._settings()
        if old in by_scope:
            if self.topic == self.of_topic.strip():
                new = (self.of_topic, *new[1:])
            changed = {name for name in settings if posted.changed(name)}
            if " ".join(ticked(self.days)) != posted["was.days"]:
                changed.add("quiet_hours")
            settings = by_scope[old] | {name: settings[name] for name in changed}
            by_scope[old] = {}
        settings = {k: v for k, v in settings.items() if v is not None and k not in _SCOPE}
        if not settings:
            raise InvalidRequestError("a rule must set delivery, a digest, quiet hours or a limit")
        by_scope[new] = by_scope.get(new, {}) | settings | dict(zip(_SCOPE, new, strict=True))
        return [rule for rule in by_scope.values() if rule]

    def _settings(self) -> dict[str, Any]:
        quiet: str | dict[str, Any] | None = self.quiet_hours.lower() or None
        if times := _PERIOD.fullmatch(self.quiet_hours):
            quiet = {"start": times[1], "end": times[2], "days": ticked(self.days)}
        return {
            "enabled": optional_bool(self.enabled),
            "digest": read_digest(self.digest),
            "quiet_hours": quiet,
            "limit": self.limit.lower() or None,
        }


def rules_by_scope(rules: Sequence[Mapping[str, Any]]) -> dict[RuleScope, _Rule]:
    """One rule for each scope. The API lets several share one, if they agree."""
    merged: dict[RuleScope, _Rule] = {}
    for rule in rules:
        merged.setdefault((rule["topic"], rule["channel"], rule.get("tenant", "")), {}).update(rule)
    return merged
