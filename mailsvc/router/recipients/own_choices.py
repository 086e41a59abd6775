"""The digest, quiet hours and time zone that a recipient has chosen for themselves.

They are stored apart from what the application sets, so that its PUT does not undo them.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mailsvc.router.digests.schedule import DigestSchedule, parse_schedule
from mailsvc.router.recipients.preferences import Rule
from mailsvc.router.recipients.quiet_hours import QuietHours, parse_quiet_hours


class OwnChoices(Struct, frozen=True, kw_only=True):
    """None means that they have not chosen, which leaves it to the application; "off" does not."""

    digest: DigestSchedule | Literal["off"] | None = None
    quiet_hours: QuietHours | Literal["off"] | None = None
    timezone: str | None = None

    def over(self, rules: Sequence[Rule]) -> Sequence[Rule]:
        """The rules, changed so that a choice beats every one of them, however specific."""
        both: dict[str, Any] = {"digest": self.digest, "quiet_hours": self.quiet_hours}
        if not (chosen := {name: value for name, value in both.items() if value}):
            return rules
        unset = dict.fromkeys(chosen)
        return [*(replace(rule, **unset) for rule in rules), Rule(**chosen)]


NO_CHOICES = OwnChoices()


def dump_choices(choices: OwnChoices) -> str | None:
    """The text to store; None if nothing is chosen."""
    fields = msgspec.structs.asdict(choices)
    written = {name: setting_to_json(value) for name, value in fields.items() if value}
    return msgspec.json.encode(written).decode() if written else None


@lru_cache(maxsize=256)
def load_choices(stored: str | None) -> OwnChoices:
    """Reads `dump_choices`' text. Cached, since many recipients choose the same."""
    written = msgspec.json.decode(stored) if stored else {}
    digest, quiet = written.get("digest"), written.get("quiet_hours")
    return OwnChoices(
        digest=parse_schedule(digest, "digest") if digest else None,
        quiet_hours=parse_quiet_hours(quiet, "quiet_hours") if quiet else None,
        timezone=written.get("timezone"),
    )


def setting_to_json(value: DigestSchedule | QuietHours | str | None) -> Any:
    return value.to_json() if isinstance(value, DigestSchedule | QuietHours) else value
