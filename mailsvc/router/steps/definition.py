"""A topic's steps: how users write them, and how a notification's steps follow an edit."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Required, TypeAlias, TypedDict

import msgspec
from msgspec.structs import replace

from mailsvc.model.errors import InvalidRequestError, Mistakes, quoted
from mailsvc.model.parsing import Shape
from mailsvc.model.times import UNITS, parse_duration
from mailsvc.router.decision import INBOX, Condition
from mailsvc.router.names import check_channels

MAX_STEPS = 10
_NO_DELAY = frozenset({"", "0", *(f"0{unit}" for unit in UNITS)})


class Step(Shape, frozen=True, omit_defaults=True):
    channel: str
    #: How long after the notification was due. None for at once.
    after: str | None = None
    unless: Condition | None = None
    template: str | None = None

    @property
    def delay(self) -> int:
        return parse_duration(self.after, "after") if self.after else 0


class StepFields(TypedDict, total=False):
    channel: Required[str]
    after: str | timedelta | None
    unless: Condition | None
    template: str | None


Steps: TypeAlias = tuple[Step, ...]


def check_steps(
    written: Sequence[Step], channels: Collection[str], templates: Collection[str]
) -> Steps:
    """Returns the steps to store, or raises a 422 that names the one at fault."""
    if not 0 < len(written) <= MAX_STEPS:
        raise InvalidRequestError(f"steps: give 1 to {MAX_STEPS} steps, or leave it out")
    steps: list[Step] = []
    mistakes = Mistakes()
    for number, step in enumerate(written):
        field, follows_inbox = f"steps[{number}]", any(s.channel == INBOX for s in written[:number])
        with mistakes:
            check_channels([step.channel], channels, f"{field}.channel")
            if step.channel == INBOX and follows_inbox:
                raise InvalidRequestError(f"{field}.channel: only one step may use the inbox")
        with mistakes:
            after = _check_after(step.after, f"{field}.after")
            steps.append(replace(step, after=after, template=step.template or None))
        with mistakes:
            if step.unless == "read" and not follows_inbox:
                raise InvalidRequestError(
                    f"{field}.unless: read needs an inbox step before this one, "
                    "as only the inbox knows what was read"
                )
        with mistakes:
            if step.template and step.template not in templates:
                raise InvalidRequestError(
                    f"{field}.template: there is no template {quoted(step.template)}"
                )
    mistakes.raise_if_any()
    return tuple(steps)


def at_once(channels: Sequence[str]) -> Steps:
    """The steps that `channels` is short for."""
    return tuple(Step(channel) for channel in channels)


@lru_cache(maxsize=256)
def load_steps(stored: str) -> Steps:
    return msgspec.json.decode(stored, type=tuple[Step, ...])


@lru_cache(maxsize=256)
def follow_edit(accepted: Steps, current: Steps) -> tuple[Step | None, ...]:
    """What each accepted step is in the edited topic, or None if it has been removed.

    Steps have no ids, and their places shift, so they are paired within each channel: in order if
    the channel has as many as before, and otherwise by the nearest delay. A step that was added
    pairs with none, so an edit never sends an accepted notification again.
    """
    paired: dict[int, int] = {}
    for channel in {step.channel for step in accepted}:
        old, new = (
            [number for number, step in enumerate(steps) if step.channel == channel]
            for steps in (accepted, current)
        )
        if len(old) == len(new):
            paired.update(zip(old, new, strict=True))
            continue
        distances = sorted(
            (abs(accepted[was].delay - current[now].delay), accepted[was] != current[now], was, now)
            for was in old
            for now in new
        )
        for *_, was, now in distances:
            if was not in paired and now not in paired.values():
                paired[was] = now
    return tuple(current[paired[n]] if n in paired else None for n in range(len(accepted)))


def _check_after(written: str | None, field: str) -> str | None:
    after = (written or "").strip()
    if after in _NO_DELAY:
        return None
    if after.startswith("-"):
        raise InvalidRequestError(f"{field}: a delay cannot be negative")
    parse_duration(after, field)
    return after
