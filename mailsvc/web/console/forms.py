"""A form as it was typed, so that a page can show it again with an error at the right field."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mailsvc.model.errors import InvalidRequestError, MailError, SeveralMistakesError, messages_of
from mailsvc.model.parsing import decode_json

#: An error names its fields first: `to[0]: …`, or `host, port: …`.
_FIELDS_AND_CAUSE = re.compile(r"([\w.\[\]]+(?:, [\w.]+)*): (.+)", re.DOTALL)
HELP = "daily, weekly, off, every 10m, or cron such as 0 9 * * 1."
#: Where the service speaks of JSON, what to say instead: by a pattern for the end of its message.
_REWORDED = {
    r"(?<=is not a schedule; use ).*": HELP,
    r"(?<=^quiet_hours: )must be .*": "write them like 22:00 to 07:00, or off",
    r"(?<=^quiet_hours.days: )name at least .*": "tick at least one day",
    r"(?<=^quiet_hours.end: )must differ .*": "the end must differ from the start",
    r"(?<=never end; ).*": "to stop everything, set Delivery to Muted",
    r"(?<=^channels: )name at least .*": "tick at least one",
    r"(?<=\.unless: )read needs .*": "only the inbox knows what was read, so it must come first",
}


@dataclass(slots=True)
class PostedForm:
    """Templates know it as `posted`. Handlers use it where the fields are not known in advance."""

    values: dict[str, list[str]] = field(default_factory=dict)
    #: Why the form was refused.
    error: MailError | None = None
    #: The field that `error` is about, when its message doesn't start with the field's name.
    error_field: str | None = None

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def __getitem__(self, name: str) -> str:
        """The value with no spaces round it, or an empty string."""
        return self.verbatim(name).strip()

    def verbatim(self, name: str) -> str:
        return self.values.get(name, [""])[-1]

    def typed(self, name: str, otherwise: object = "") -> object:
        """What a control should show: what was typed into it, if it was posted."""
        if name in self:
            return self.verbatim(name)
        return "" if otherwise is None else otherwise

    def changed(self, name: str) -> bool:
        """Whether it differs from what the page first showed, which is posted as `was.NAME`."""
        was = f"was.{name}"
        return name in self and (was not in self or self[name] != self[was])

    def error_in(self, name: str) -> str | None:
        """The cause of the error, if it is about this field or a part of it."""
        if self.error is None:
            return None
        if self.error_field:
            return self.error.message if name == self.error_field else None
        causes = (_cause_in(message, name) for message in messages_of(self.error))
        return next(filter(None, causes), None) if name in self else None

    def complaints(self, labels: Mapping[str, str]) -> list[str]:
        """Each of the error's messages, with the field's label in place of its name."""

        def labeled(message: str) -> str:
            causes = ((label, _cause_in(message, name)) for name, label in labels.items())
            return next((f"{label}: {cause}" for label, cause in causes if cause), message)

        return [labeled(message) for message in messages_of(self.error)] if self.error else []

    def clear(self) -> None:
        """After a form has been accepted, so that the page shows it empty."""
        self.values = {}


def _cause_in(message: str, name: str) -> str | None:
    if match := _FIELDS_AND_CAUSE.fullmatch(message):
        for named in match[1].split(", "):
            if named == name or named.startswith((f"{name}[", f"{name}.")):
                return match[2]
    return None


@contextmanager
def in_the_forms_words() -> Iterator[None]:
    """Rewords the refusal of a topic or a rule for someone who filled in a form."""
    try:
        yield
    except InvalidRequestError as error:
        # The form holds one rule, so its fields have no `rules[n].` before their names.
        messages = [re.sub(r"^rules\[\d+\]\.", "", each) for each in messages_of(error)]
        for pattern, instead in _REWORDED.items():
            messages = [re.sub(pattern, instead, each) for each in messages]
        raise SeveralMistakesError(messages) from None


def words(text: str) -> list[str]:
    """The items of a list that is separated by commas or spaces."""
    return re.findall(r"[^\s,]+", text)


def optional_bool(choice: str) -> bool | None:
    """The value of a menu that offers `true`, `false` and "Not set"."""
    return {"true": True, "false": False}.get(choice)


def read_json(typed: str, field: str) -> dict[str, Any] | None:
    """A text area that holds a JSON object. None if it is empty."""
    try:
        found = decode_json(typed) if typed else None
    except InvalidRequestError as error:
        cause = error.message.replace("the body is ", "").replace("the body's ", "")
        raise InvalidRequestError(f"{field}: {cause}") from None
    if typed and not isinstance(found, dict):
        raise InvalidRequestError(f'{field}: must be a JSON object, such as {{"name": "Ada"}}')
    return found


def read_digest(typed: str) -> str | dict[str, str] | None:
    words = typed.lower().split()
    if len(words) < 2:
        return words[0] if words else None
    if words[0] in ("every", "cron"):
        return {words[0]: " ".join(words[1:])}
    return {"cron": " ".join(words)}
