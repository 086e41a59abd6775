"""`mail.providers`: lists, saves, deletes and checks providers while the service runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import UNSET, UnsetType
from sqlalchemy import Connection

from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.clock import optional_datetime, to_datetime
from mailsvc.model.errors import ConflictError, InvalidRequestError, NotFoundError, quoted
from mailsvc.model.paging import Deleted, Page
from mailsvc.model.parsing import as_written
from mailsvc.providers import calling, queries
from mailsvc.providers.contract import Fault, Result, Stage
from mailsvc.providers.events.queries import read_last_events, retire_source
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.registry import BrokenProvider, ProviderRegistry, RegisteredProvider
from mailsvc.providers.spec import ProviderSpec, merge_fields, parse_spec, public_fields
from mailsvc.queue.queries import job_control
from mailsvc.store.database import Database
from mailsvc.store.tables.base import AnyRow


class Providers:
    def __init__(
        self,
        database: Database,
        cache: ConfigCache,
        registry: ProviderRegistry,
        email_job_kind: str,
    ) -> None:
        self._email_job_kind = email_job_kind
        self._database = database
        self._cache = cache
        self._registry = registry

    def names(self, *, delivering: bool | None = None) -> set[str]:
        """The usable providers' names. `delivering` picks those that send, or that only log."""
        active = self._registry.selector.active_providers.values()
        return {provider.name for provider in active if delivering in (None, provider.delivers)}

    async def list(self) -> Page[dict[str, Any]]:
        """In failover order."""
        health, events = await self._database.read(_read_state)
        entries = self._registry.entries.items()
        return Page(data=[_shown(n, entry, health.get(n), events.get(n)) for n, entry in entries])

    async def get(self, name: str) -> dict[str, Any]:
        health, events = await self._database.read(_read_state)
        return _shown(name, self._entry(name), health.get(name), events.get(name))

    async def put(
        self,
        name: str,
        fields: Mapping[str, Any] | UnsetType = UNSET,
        *,
        kind: str | UnsetType = UNSET,
        connections: int | UnsetType | None = UNSET,
        rate: str | UnsetType | None = UNSET,
        order: int | UnsetType | None = UNSET,
        from_domains: Sequence[str] | UnsetType | None = UNSET,
        enabled: bool | UnsetType = UNSET,
        max_recipients: int | UnsetType | None = UNSET,
        max_bytes: int | UnsetType | None = UNSET,
        dkim: bool | UnsetType | None = UNSET,
        caller: Caller = LOCAL,
        **settings: Any,
    ) -> dict[str, Any]:
        """Creates or replaces a provider, from a mapping of `fields`, from keywords, or from both.

        `settings` are those of its kind, such as `host` and `password`. A secret that is left out
        is kept, unless the host changes.
        """
        given = _combined(
            fields,
            kind=kind,
            connections=connections,
            rate=rate,
            order=order,
            from_domains=from_domains,
            enabled=enabled,
            max_recipients=max_recipients,
            max_bytes=max_bytes,
            dkim=dkim,
            **settings,
        )
        return await self._save(name, given, caller, replace=True)

    async def update(
        self,
        name: str,
        fields: Mapping[str, Any] | UnsetType = UNSET,
        *,
        kind: str | UnsetType = UNSET,
        connections: int | UnsetType | None = UNSET,
        rate: str | UnsetType | None = UNSET,
        order: int | UnsetType | None = UNSET,
        from_domains: Sequence[str] | UnsetType | None = UNSET,
        enabled: bool | UnsetType = UNSET,
        max_recipients: int | UnsetType | None = UNSET,
        max_bytes: int | UnsetType | None = UNSET,
        dkim: bool | UnsetType | None = UNSET,
        caller: Caller = LOCAL,
        **settings: Any,
    ) -> dict[str, Any]:
        """Like `put`, but changes only the fields that are given. None restores a default."""
        given = _combined(
            fields,
            kind=kind,
            connections=connections,
            rate=rate,
            order=order,
            from_domains=from_domains,
            enabled=enabled,
            max_recipients=max_recipients,
            max_bytes=max_bytes,
            dkim=dkim,
            **settings,
        )
        entry = self._entry(name)
        if isinstance(entry.spec, BrokenProvider) and entry.source == "saved":
            raise ConflictError(
                f"the provider {quoted(name)} is unusable ({entry.spec.error}); save all of its "
                "fields again with PUT, or delete it"
            )
        return await self._save(name, given, caller, replace=False)

    async def delete(self, name: str, *, caller: Caller = LOCAL) -> Deleted:
        if self._entry(name).source == "boot":
            raise _declared_at_boot(name)

        def remove(conn: Connection) -> None:
            queries.delete_provider(conn, name)
            retire_source(conn, name)
            record_change(conn, caller, "provider.deleted", name)

        await self._cache.change(Section.PROVIDERS, remove)
        return Deleted("provider", name)

    async def check(self, name: str) -> Result | None:
        """Connects and signs in, sending nothing. None means that its kind can't tell."""
        spec = self._entry(name).spec
        if isinstance(spec, BrokenProvider):
            return Result(spec.error, Fault.PROVIDER, Stage.CONNECT)
        provider = self._registry.create(spec)
        try:
            return await calling.check(provider, spec)
        finally:
            await calling.close(provider, name)

    def _entry(self, name: str) -> RegisteredProvider:
        if name not in self._registry.entries:
            raise NotFoundError(f"there is no provider {quoted(name)}")
        return self._registry.entries[name]

    async def _save(
        self, name: str, fields: Mapping[str, Any], caller: Caller, *, replace: bool
    ) -> dict[str, Any]:
        entry = self._registry.entries.get(name)
        is_boot = entry is not None and entry.source == "boot"
        if is_boot and set(fields) - {"id", "name"} != {"enabled"}:
            raise _declared_at_boot(name)

        def save(conn: Connection) -> None:
            columns: dict[str, Any]
            if is_boot:
                if not isinstance(fields["enabled"], bool):
                    raise InvalidRequestError("enabled: must be true or false")
                columns = {"enabled": fields["enabled"]}
            else:
                old = self._registry.spec_of(name, queries.read_provider(conn, name))
                merged = fields
                if isinstance(old, ProviderSpec):
                    merged = merge_fields(old, fields, replace=replace)
                sealed = self._registry.seal(parse_spec(name, merged).written)
                columns = {"sealed_fields": sealed, "sealed_rotations": None, "enabled": None}
            queries.save_provider(conn, name, by_operator=True, **columns)
            detail = ", ".join(sorted(fields))
            if detail == "enabled":
                detail = "switched off" if fields["enabled"] is False else "switched on"
            record_change(conn, caller, "provider.saved", name, detail)

        await self._cache.change(Section.PROVIDERS, save)
        # The change may have fixed what made mail fail, so retry that mail now.
        await self._database.write_heavy(job_control.hasten_retries, self._email_job_kind)
        return await self.get(name)


def _combined(fields: Mapping[str, Any] | UnsetType, /, **keywords: Any) -> Mapping[str, Any]:
    given = as_written({name: value for name, value in keywords.items() if value is not UNSET})
    if fields is UNSET:
        return given
    if not isinstance(fields, Mapping):
        raise InvalidRequestError("a provider's settings must be an object")
    if twice := sorted(given.keys() & fields.keys()):
        raise InvalidRequestError(f"{twice[0]}: give it in the mapping or as a keyword, not both")
    return {**fields, **given}


def _declared_at_boot(name: str) -> ConflictError:
    return ConflictError(
        f"the provider {quoted(name)} is declared in the boot configuration, so it can only be "
        "switched on or off here (enabled); edit it there"
    )


def _read_state(conn: Connection) -> tuple[dict[str, AnyRow], dict[str, int]]:
    return queries.read_health(conn), read_last_events(conn)


def _shown(
    name: str, entry: RegisteredProvider, health: AnyRow | None, last_event_at: int | None
) -> dict[str, Any]:
    shown = {"object": "provider", "id": name, "name": name, "source": entry.source}
    state: dict[str, Any] = {"state": "unused", "since": None, "error": None, "hint": None}
    state["last_event_at"] = optional_datetime(last_event_at)
    if isinstance(entry.spec, BrokenProvider):
        state |= {"state": "broken", "error": entry.spec.error}
        kind = entry.spec.kind
        return shown | {"kind": kind, "title": kind, "enabled": False, "health": state}
    if health:
        since = to_datetime(health.since)
        state |= {"state": health.state, "since": since, "error": health.error, "hint": health.hint}
    if not entry.spec.enabled:
        state["state"] = "off"
    found = find_kind(entry.spec.kind)
    about = {"title": found.title, "delivers": found.delivers, "health": state}
    return shown | public_fields(entry.spec) | about
