"""`mail.recipient_batches`: adds or updates many recipients at once, with their preferences.

Saving the same batch again writes nothing, and no batch takes an unsubscribe away.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.model.emails import BatchError
from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.paging import Effect
from mailsvc.model.parsing import Shape, as_json, parse
from mailsvc.model.requests import Label
from mailsvc.model.sharing import in_turns
from mailsvc.model.times import parse_instant
from mailsvc.router.names import check_channels, check_topic_name
from mailsvc.router.planning import Planner
from mailsvc.router.recipients.admin import RecipientRequest, Recipients
from mailsvc.router.recipients.preferences import (
    ANY,
    Rule,
    Unsubscribe,
    dump_rules,
    load_rules,
    parse_rules,
)
from mailsvc.router.recipients.recipient import RecipientChange, check_memberships
from mailsvc.router.recipients.store import load_preferences, save_all_preferences
from mailsvc.router.recipients.unsubscribes import Unsubscribes
from mailsvc.router.replanning import Replanner
from mailsvc.store.transaction import now

BATCH_RECIPIENTS = 1000
_MOST_UNSUBSCRIBES = 500


class UnsubscribeRequest(Shape, frozen=True):
    topic: Label = ANY
    channel: Label = ANY
    #: Left out, it holds for every tenant.
    tenant: Label | None = None
    #: As `GET /recipients/{id}/unsubscribes` gives it. By default, now.
    created_at: str | None = None


class RecipientEntry(RecipientRequest, frozen=True, kw_only=True):
    id: str
    rules: list[dict[str, Any]] | None = None
    unsubscribes: (
        Annotated[list[UnsubscribeRequest], Meta(max_length=_MOST_UNSUBSCRIBES)] | None
    ) = None


class SavedRecipient(Struct, frozen=True):
    id: str
    status: Effect


class RecipientBatchResult(Struct, frozen=True, omit_defaults=True):
    data: list[SavedRecipient]
    #: Only for a permissive batch.
    errors: list[BatchError] | None = None


@dataclass(frozen=True, slots=True)
class CheckedEntry:
    change: RecipientChange
    #: None leaves them as they are.
    rules: Sequence[Rule] | None
    #: Each with its tenant, which may be empty, and its time, if it has one.
    unsubscribes: Sequence[tuple[Unsubscribe, str, int | None]]


class RecipientBatches:
    def __init__(
        self, core: Core, recipients: Recipients, planner: Planner, replanner: Replanner
    ) -> None:
        self._database = core.database
        self._tenants = core.tenants
        self._recipients = recipients
        self._store = planner.recipient_store
        self._channels = planner.channels
        self._replanner = replanner

    async def save(
        self, entries: Sequence[Mapping[str, Any]], *, permissive: bool = False
    ) -> RecipientBatchResult:
        """Saves up to 1,000: all or none, or with `permissive` the good ones.

        Each has an `id`, and is added if new, or else changed as by `recipients.update`. Its
        `rules` replace the recipient's, and its `unsubscribes` are added to theirs.
        """
        if not isinstance(entries, list | tuple) or not 0 < len(entries) <= BATCH_RECIPIENTS:
            raise InvalidRequestError(
                f"body: a batch is a list of 1 to {BATCH_RECIPIENTS} recipients"
            )
        checked, errors = [], []
        async for index, entry in in_turns(enumerate(entries)):
            try:
                checked.append(await self.check(entry))
            except InvalidRequestError as error:
                if not permissive:
                    raise InvalidRequestError(
                        f"recipients[{index}]: {error.message}", name=error.name
                    ) from None
                errors.append(BatchError(index, error.message))
        check_memberships((entry.change for entry in checked), "body")
        return RecipientBatchResult(await self.store(checked), errors if permissive else None)

    async def check(self, fields: object) -> CheckedEntry:
        """One entry, or a 422 that names its field."""
        if isinstance(fields, dict) and fields.get("data"):
            fields = fields | {"data": as_json(fields["data"])}
        entry, rules = parse(fields, RecipientEntry), None
        if entry.rules is not None:
            rules = parse_rules({"rules": entry.rules}, self._channels, self._tenants)
        unsubscribes = [
            self._unsubscribe(each, f"unsubscribes[{number}]")
            for number, each in enumerate(entry.unsubscribes or ())
        ]
        return CheckedEntry(await self._recipients.change_for(entry.id, entry), rules, unsubscribes)

    async def store(
        self, entries: Sequence[CheckedEntry], *, merge_rules: bool = False, dry_run: bool = False
    ) -> list[SavedRecipient]:
        """With `merge_rules` the recipients' other rules stay, and nothing muted is unmuted."""
        run = self._database.read if dry_run else self._database.write_heavy
        return await run(self._save, entries, merge_rules, dry_run) if entries else []

    def _unsubscribe(
        self, given: UnsubscribeRequest, field: str
    ) -> tuple[Unsubscribe, str, int | None]:
        if given.topic != ANY:
            check_topic_name(given.topic, f"{field}.topic")
        if given.channel != ANY:
            check_channels([given.channel], self._channels, f"{field}.channel")
        tenant = self._tenants.named(given.tenant, f"{field}.tenant").id if given.tenant else ""
        at = parse_instant(given.created_at, f"{field}.created_at") if given.created_at else None
        return Unsubscribe(given.topic, given.channel), tenant, at

    def _save(
        self, conn: Connection, entries: Sequence[CheckedEntry], merge_rules: bool, dry_run: bool
    ) -> list[SavedRecipient]:
        changes = [entry.change for entry in entries]
        saved = self._store.compare(conn, changes) if dry_run else self._store.save(conn, changes)
        preferences = _changed_preferences(conn, entries, merge_rules)
        if not dry_run:
            save_all_preferences(conn, preferences)
            self._replanner.replan(conn, saved.to_replan | preferences.keys())
        changed = saved.changed | preferences.keys()
        return [
            SavedRecipient(
                id, "added" if id in saved.added else "changed" if id in changed else "unchanged"
            )
            for id in (change.id for change in changes)
        ]


def _changed_preferences(
    conn: Connection, entries: Sequence[CheckedEntry], merge_rules: bool
) -> dict[str, dict[str, str | None]]:
    """By recipient, the columns to save, for those whose rules or unsubscribes would differ."""
    entries = [entry for entry in entries if entry.rules is not None or entry.unsubscribes]
    rows = {row.recipient_id: row for row in load_preferences(conn, {e.change.id for e in entries})}
    current: dict[str, tuple[Sequence[Rule], Unsubscribes]] = {
        id: (load_rules(row.rules), Unsubscribes.of_row(row)) for id, row in rows.items()
    }
    changed = set()
    for entry in entries:
        id = entry.change.id
        before, unsubscribes = current.get(id) or ((), Unsubscribes())
        rules = before if entry.rules is None else entry.rules
        if merge_rules:
            rules = _merged(before, rules)
        if tuple(rules) != tuple(before):
            changed.add(id)
        for name, tenant, at in entry.unsubscribes:
            if not unsubscribes.has(name, tenant):
                unsubscribes.switch(name, tenant, at or now(conn), on=False)
                changed.add(id)
        current[id] = rules, unsubscribes
    return {id: {"rules": dump_rules(current[id][0]), **current[id][1].columns()} for id in changed}


def _merged(old: Sequence[Rule], new: Sequence[Rule]) -> Sequence[Rule]:
    """One rule for each topic, channel and tenant, with what `new` sets over what `old` does."""
    if new is old:
        return old
    merged: dict[tuple[str, str, str | None], Rule] = {}
    for rule in (*old, *new):
        under = merged.setdefault(scope := (rule.topic, rule.channel, rule.tenant), rule)
        settings = {name: value for name, value in asdict(rule).items() if value is not None}
        if under.enabled is False:
            settings["enabled"] = False
        merged[scope] = replace(under, **settings)
    return [*merged.values()]
