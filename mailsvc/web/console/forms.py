"""A form as it was typed, so that a page can show it again with an error at the right field."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mailsvc.model.errors import InvalidRequestError, MailError, SeveralMistakesError, messages_of
from mailsvc.model.parsing import decode_json

#: An error names its fields first: `to[0]: …`, or `host, port: …`.
_FIELDS_AND_CAUSE = re.compile(r"([\w.\[\]]+(?:, [\w.]+)*): (.+)", re.DOTALL)
#: A mistake in a template is worded as `template 'x', html, line 3: …`.
_IN_TEMPLATE = re.compile(r"template '[^']*'(?: \(\S+\))?, (subject|html|text)[,:] (.+)", re.DOTALL)
#: What the API says of a value, and what a person who typed it is told instead.
_FIELD_REWORDINGS = {
    r"^this field is required$": "fill this in",
    r"^expected str of length >= 1$": "fill this in",
    r"^expected str of length <= (\d+)$": r"use at most \1 characters",
    r"^expected int, got str$": "must be a whole number",
    r"set replace and give a new selector": "open it and give a new selector",
}
DIGEST_HELP = "daily, weekly, off, every 10m, or cron such as 0 9 * * 1."
#: The API's errors for a rule or a topic describe JSON. These replace the end of such a message.
_RULE_REWORDINGS = {
    r"(?<=is not a schedule; use ).*": DIGEST_HELP,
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
    #: By name, the label of each field that the page has drawn so far.
    labels: dict[str, str] = field(default_factory=dict)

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
        causes = (self._cause_in(message, name) for message in messages_of(self.error))
        return next(filter(None, causes), None) if name in self else None

    def label(self, name: str, label: str) -> str:
        """Notes what the page calls a field, and returns that."""
        self.labels.setdefault(name, label)
        return label

    def error_messages(self) -> list[str]:
        """Each of the error's messages, with the field's label in place of its name."""

        def labeled(message: str) -> str:
            causes = ((label, self._cause_in(message, name)) for name, label in self.labels.items())
            return next((f"{label}: {cause}" for label, cause in causes if cause), message)

        return [labeled(message) for message in messages_of(self.error)] if self.error else []

    def _cause_in(self, message: str, name: str) -> str | None:
        if in_template := _IN_TEMPLATE.fullmatch(message):
            return in_template[2] if in_template[1] == name else None
        if match := _FIELDS_AND_CAUSE.fullmatch(message):
            for named in match[1].split(", "):
                if named == "from" and "test_from" in self:
                    named = "test_from"
                if named == name or named.startswith((f"{name}[", f"{name}.")):
                    return _reworded(match[2])
        return None

    def clear(self) -> None:
        """After a form has been accepted, so that the page shows it empty."""
        self.values = {}


def _reworded(cause: str) -> str:
    for pattern, instead in _FIELD_REWORDINGS.items():
        cause = re.sub(pattern, instead, cause)
    return cause


@contextmanager
def reworded_errors() -> Iterator[None]:
    """Rewords the refusal of a topic or a rule for someone who filled in a form."""
    try:
        yield
    except InvalidRequestError as error:
        # The form holds one rule, so its fields have no `rules[n].` before their names.
        messages = [re.sub(r"^rules\[\d+\]\.", "", each) for each in messages_of(error)]
        for pattern, instead in _RULE_REWORDINGS.items():
            messages = [re.sub(pattern, instead, each) for each in messages]
        raise SeveralMistakesError(messages) from None


def split_list(text: str) -> list[str]:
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
