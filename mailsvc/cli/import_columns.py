"""Maps the columns of an imported file, under their many names, to the fields of a request."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mailsvc.cli.rows import ADDRESS_COLUMNS, Header, Record, variable_name
from mailsvc.delivery.suppressions import SuppressionRequest
from mailsvc.mime.addresses import address_key, parse_address
from mailsvc.model import values
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.parsing import decode_json, parse
from mailsvc.model.text import one_line
from mailsvc.router.recipients.recipient import EMAIL

_RECIPIENT_COLUMNS = {
    "id": ("id", "recipient_id", "user_id", "subscriber_id", "subscriberid", "external_id"),
    "email": ADDRESS_COLUMNS,
    "name": ("name", "full_name"),
    "first_name": ("first_name", "firstname"),
    "last_name": ("last_name", "lastname"),
    "locale": ("locale", "language"),
    "timezone": ("timezone", "time_zone"),
    "groups": ("groups", "group"),
    **{name: (name,) for name in ("webhook_url", "apprise_urls", "addresses", "data", "rules")},
    "unsubscribes": ("unsubscribes",),
    "unsubscribed": ("unsubscribed",),
}
_SUPPRESSION_COLUMNS = {
    "email": (*ADDRESS_COLUMNS, "address"),
    **{name: (name,) for name in ("origin", "reason", "scope")},
}
#: Leaving out a column with such a name could mail someone who has said no.
_ABOUT_CONSENT = re.compile(r"subscri(?!ber)|opt(ed)?_?(in|out)|consent|do_not")
#: A spreadsheet saves a long number as it shows it, such as `1.23E+15`, which loses digits.
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+")
_ORIGINS = {
    **dict.fromkeys(("bounce", "bounced", "hard_bounce", "hardbounce"), "bounce"),
    **dict.fromkeys(("complaint", "complained", "spam", "spamcomplaint"), "complaint"),
    **dict.fromkeys(("manual", "manualsuppression"), "manual"),
}


class Columns:
    """Renames a record's fields from their aliases. `note` is told what is assumed or left out."""

    def __init__(self, known: Mapping[str, Sequence[str]], note: Callable[[str], object]) -> None:
        self._by_alias = {alias: name for name, aliases in known.items() for alias in aliases}
        self._note = note

    def name_of(self, heading: str) -> str | None:
        return self._by_alias.get(variable_name(heading))

    def check(self, headings: Sequence[str]) -> None:
        first: dict[str, str] = {}
        for heading in headings:
            if (name := self.name_of(heading)) and first.setdefault(name, heading) != heading:
                raise InvalidRequestError(
                    f"both {quoted(first[name])} and {quoted(heading)} could be the {name}; "
                    "rename or remove one"
                )
        if unknown := [heading for heading in headings if heading and not self.name_of(heading)]:
            self._note(f"These columns are left out: {', '.join(unknown)}")

    def named(self, record: Record) -> dict[str, Any]:
        """A table's empty cell is left out. An unknown field of JSON stays, to be refused."""
        if record.is_table:
            return {name: v for k, v in record.fields.items() if v and (name := self.name_of(k))}
        fields = {self.name_of(key) or key: value for key, value in record.fields.items()}
        if len(fields) < len(record.fields):
            self.check([key for key in record.fields if self.name_of(key)])
        return fields


class RecipientColumns(Columns):
    def __init__(self, note: Callable[[str], object]) -> None:
        super().__init__(_RECIPIENT_COLUMNS, note)
        names = (*_RECIPIENT_COLUMNS["id"], *ADDRESS_COLUMNS)
        self.header = Header(names, "add one, or one named 'email'", self.check)
        self._id_is_email = False

    def name_of(self, heading: str) -> str | None:
        return heading if heading.startswith("data.") else super().name_of(heading)

    def check(self, headings: Sequence[str]) -> None:
        for heading in headings:
            if not self.name_of(heading) and _ABOUT_CONSENT.search(variable_name(heading)):
                raise InvalidRequestError(
                    f"the column {quoted(heading)} may say who has opted out, and would be left "
                    "out; make it 'unsubscribed' (true or false) or 'unsubscribes', or remove it"
                )
        super().check(headings)
        if "id" not in map(self.name_of, headings):
            self._id_is_email = True
            self._note("There is no id column, so each address, in lower case, is the id.")

    def entry(self, record: Record) -> dict[str, Any]:
        """The record as an entry of `POST /recipients/batch`."""
        fields = self.named(record)
        if record.is_table:
            _read_cells(fields)
        if self._id_is_email and "email" in fields:
            fields["id"] = address_key(parse_address(fields["email"], "email").mailbox)
        if type(fields.get("id")) is int:
            fields["id"] = str(fields["id"])
        parts = [fields.pop(name, None) for name in ("first_name", "last_name")]
        if any(parts) and not fields.get("name"):
            fields["name"] = " ".join(values.text(part, "name") for part in parts if part)
        if values.boolean(fields.pop("unsubscribed", None) or False, "unsubscribed"):
            listed = fields.get("unsubscribes") or []
            everything = {"channel": EMAIL}
            fields["unsubscribes"] = [*listed, everything] if isinstance(listed, list) else listed
        return fields


class SuppressionColumns(Columns):
    def __init__(self, origin: str, note: Callable[[str], object]) -> None:
        super().__init__(_SUPPRESSION_COLUMNS, note)
        self.header = Header(_SUPPRESSION_COLUMNS["email"], "add one", self.check)
        self._origin = origin

    def entry(self, record: Record) -> SuppressionRequest:
        fields = self.named(record)
        # Amazon SES writes the origin as the reason.
        fallback = _origin_in(fields.get("reason")) or self._origin
        fields["origin"] = _origin_in(written := fields.get("origin")) or written or fallback
        if isinstance(scope := fields.get("scope"), str):
            fields["scope"] = scope.lower()
        given = parse(fields, SuppressionRequest)
        address = parse_address(given.email, "email").mailbox
        return replace(given, email=address, reason=one_line(given.reason or "").strip() or None)


def _origin_in(written: object) -> str | None:
    return _ORIGINS.get(variable_name(written[:40])) if isinstance(written, str) else None


def _read_cells(fields: dict[str, Any]) -> None:
    """Parses, in place, the cells whose text stands for a list or an object."""
    if _ROUNDED.fullmatch(fields.get("id", "")):
        raise InvalidRequestError(
            f"id: {quoted(fields['id'])} was rounded by a spreadsheet; format the column as text"
        )
    for name in ("addresses", "data", "rules"):
        if name in fields:
            fields[name] = _json_in(fields[name], name)
    if "groups" in fields:
        fields["groups"] = _list_in(fields["groups"], "groups")
    if "apprise_urls" in fields:
        fields["apprise_urls"] = fields["apprise_urls"].split()
    if "unsubscribes" in fields:
        if fields["unsubscribes"].lower() in ("true", "false", "yes", "no", "1", "0"):
            raise InvalidRequestError(
                "unsubscribes: it lists topics; for true or false, name the column 'unsubscribed'"
            )
        named = _list_in(fields["unsubscribes"], "unsubscribes")
        fields["unsubscribes"] = [{"topic": e} if isinstance(e, str) else e for e in named]
    if data := {n[5:]: fields.pop(n) for n in [*fields] if n.startswith("data.")}:
        whole = fields.get("data", {})
        fields["data"] = whole | data if isinstance(whole, dict) else whole


def _list_in(cell: str, field: str) -> Any:
    if cell.startswith("["):
        return _json_in(cell, field)
    return [item for part in re.split(r"[,;|\n]", cell) if (item := part.strip())]


def _json_in(cell: str, field: str) -> Any:
    try:
        return decode_json(cell)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{field}: {error.message.replace('the body', 'it')}") from None
