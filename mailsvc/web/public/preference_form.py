"""The preference page's form: how it shows a recipient's choices, and what a post of it changes.

The page posts back what it first showed, in `was_*`, and only the differences are saved. So an
untouched form overrides no default, and an old tab does not undo a later unsubscribe.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from mailsvc.router.recipients.overview import ChoicesRecord
from mailsvc.router.recipients.quiet_hours import DAYS
from mailsvc.web.formatting import digest_schedule
from mailsvc.web.forms import Checkboxes, Form, ticked

DIGESTS = ("off", "every 1h", "daily", "weekly")
_SUGGESTED_QUIET_HOURS = {"start": "22:00", "end": "07:00"}
#: By the field that an error names: the form's control, and the message's key in `words.toml`.
_MISTAKES = {
    "digest": ("digest", "bad_digest"),
    "timezone": ("timezone", "bad_timezone"),
    "quiet_hours.start": ("start", "bad_start"),
    "quiet_hours.end": ("end", "bad_end"),
    "quiet_hours.days": ("days", "bad_days"),
    "quiet_hours": ("days", "never_ends"),
}


class PreferenceForm(Form):
    verbatim = ("shown", "wanted", "on", "was_on", "was_off")

    #: From the Undo button, and from pages of earlier releases: topics, for email only.
    shown: Checkboxes = ""
    wanted: Checkboxes = ""
    #: Switches, each as CHANNEL/TOPIC.
    on: Checkboxes = ""
    was_on: Checkboxes = ""
    was_off: Checkboxes = ""
    #: For these two, empty means the default.
    digest: str = ""
    timezone: str = ""
    #: `default`, `off`, or `own` for the period in `start`, `end` and `days`.
    quiet: str = ""
    start: str = ""
    end: str = ""
    days: Checkboxes = ""
    was_digest: str = ""
    was_timezone: str = ""
    was_quiet: str = ""

    def changes(self) -> dict[str, Any]:
        """The keywords for `mail.choices.update`."""
        changes: dict[str, Any] = {"subscriptions": []}
        for switch, is_on in self.flipped().items():
            channel, _, topic = switch.partition("/")
            changes["subscriptions"].append(
                {"topic": topic, "channel": channel, "subscribed": is_on}
            )
        if self.digest != self.was_digest:
            form, _, length = self.digest.partition(" ")
            changes["digest"] = {form: length} if length else form or None
        if self.timezone != self.was_timezone:
            changes["timezone"] = self.timezone or None
        if self.quiet_summary() != self.was_quiet:
            # A browser's time field has no 24:00.
            end = "24:00" if self.end == "00:00" else self.end
            period = {"start": self.start, "end": end, "days": ticked(self.days)}
            changes["quiet_hours"] = {"own": period, "default": None}.get(self.quiet, self.quiet)
        return changes

    def flipped(self) -> dict[str, bool]:
        """The switches that were moved, and whether each is now on."""
        on = set(ticked(self.on))
        moved = {switch: False for switch in ticked(self.was_on) if switch not in on}
        return moved | {switch: True for switch in ticked(self.was_off) if switch in on}

    def quiet_summary(self) -> str:
        if self.quiet != "own":
            return self.quiet
        return " ".join([self.start, self.end, *ticked(self.days)])


def form_for(record: ChoicesRecord) -> PreferenceForm:
    """The settings as they are stored. The page takes its switches from the record itself."""
    own = record.quiet_hours
    period: dict[str, Any] = record.defaults.quiet_hours or _SUGGESTED_QUIET_HOURS
    if isinstance(own, dict):
        period = own
    form = PreferenceForm(
        digest=digest_schedule(record.digest),
        timezone=record.timezone or "",
        quiet="own" if isinstance(own, dict) else own or "default",
        start=period["start"],
        end=period["end"].replace("24:00", "00:00"),
        days=period.get("days", [*DAYS]),
    )
    return replace(
        form, was_digest=form.digest, was_timezone=form.timezone, was_quiet=form.quiet_summary()
    )


def mistakes_by_control(messages: Iterable[str]) -> dict[str, str]:
    """The key of the words to show at each control. `page` is for what belongs to none."""
    fields = (message.partition(":")[0] for message in messages)
    return dict(_MISTAKES.get(field, ("page", "outdated")) for field in fields)
