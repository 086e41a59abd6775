"""Keeps the active providers equal to those declared and saved, dropping nothing in flight."""

import asyncio
import dataclasses
import logging
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection

from mailsvc.config.boot import Config
from mailsvc.config.cache import Mirror
from mailsvc.config.secrets import Vault
from mailsvc.model.errors import ConfigError, InvalidRequestError
from mailsvc.model.logs import log
from mailsvc.providers import calling, queries
from mailsvc.providers.active import Process, Station
from mailsvc.providers.contract import Provider
from mailsvc.providers.kinds import find_kind
from mailsvc.providers.selector import Roster
from mailsvc.providers.spec import (
    ProviderSpec,
    create_provider,
    fields_from_url,
    parse_boot_spec,
    parse_spec,
    with_secret,
)
from mailsvc.store.database import Database
from mailsvc.store.tables.base import AnyRow


@dataclass(frozen=True, slots=True)
class Broken:
    """A provider that can't be made, usually because its plug-in is gone or fails to import."""

    kind: str
    error: str


def declared_providers(config: Config) -> dict[str, ProviderSpec | Broken]:
    found: dict[str, ProviderSpec | Broken] = {}
    for name, label, kind, parse in _declarations(config):
        if name in found:
            raise ConfigError(f"{label}: MAILSVC_SMTP_URL already declares a provider of that name")
        try:
            found[name] = parse()
        except InvalidRequestError as error:
            if not _fails_to_import(kind):
                raise ConfigError(f"{label}: {error.message}") from None
            found[name] = Broken(kind, error.message)
    return found


def _declarations(config: Config) -> Iterator[tuple[str, str, str, Callable[[], ProviderSpec]]]:
    for number, url in enumerate(config.smtp_url, 1):
        name = "smtp" if number == 1 else f"smtp-{number}"
        yield name, "MAILSVC_SMTP_URL", "smtp", partial(_from_url, name, url)
    for name, table in config.providers.items():
        parse = partial(parse_boot_spec, name, table, config.environ)
        yield name, f"providers.{name}", str(table.get("kind")), parse


def _from_url(name: str, url: str) -> ProviderSpec:
    return parse_spec(name, fields_from_url(url))


def _fails_to_import(kind: str) -> bool:
    try:
        find_kind(kind)
    except InvalidRequestError:
        return bool(entry_points(group="mailsvc.providers", name=kind))
    return False


@dataclass(frozen=True, slots=True)
class Entry:
    source: Literal["boot", "saved"]
    spec: ProviderSpec | Broken


class Lineup:
    def __init__(
        self,
        database: Database,
        mirror: Mirror,
        vault: Vault,
        declared: dict[str, ProviderSpec | Broken],
        lease: int,
    ) -> None:
        self.roster = Roster(database)
        self.entries: dict[str, Entry] = {}
        self._mirror = mirror
        self._vault = vault
        self._declared = declared
        self._process = Process(database.clock, secrets.token_hex(8), lease, self._dispose)
        self._versions: dict[str, tuple[int, int]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        mirror.keep(queries.read_providers, self._use)

    def seal(self, value: Any) -> bytes:
        return self._vault.seal(msgspec.json.encode(value))

    def spec_of(self, name: str, row: AnyRow | None) -> ProviderSpec | Broken | None:
        """The provider as the configuration and its row, if any, describe it."""
        spec = self._as_given(name, row)
        if row is None or not isinstance(spec, ProviderSpec):
            return spec
        if row.enabled is not None:
            spec = dataclasses.replace(spec, enabled=row.enabled)
        for secret, (given, rotated) in self._unseal(row.sealed_rotations).items():
            # A secret that the operator has replaced since wins.
            if spec.settings.get(secret) == given:
                spec = with_secret(spec, secret, rotated)
        return spec

    def create(self, spec: ProviderSpec) -> Provider:
        return create_provider(spec, self._process.clock, partial(self._save_secret, spec))

    async def close(self) -> None:
        for station in self.roster.stations.values():
            station.retire()
        await asyncio.gather(*self._closing)

    def _as_given(self, name: str, row: AnyRow | None) -> ProviderSpec | Broken | None:
        if name in self._declared or row is None or row.sealed_fields is None:
            return self._declared.get(name)
        fields = self._unseal(row.sealed_fields)
        try:
            return parse_spec(name, fields)
        except InvalidRequestError as error:
            return Broken(fields.get("kind", "smtp"), error.message)

    def _unseal(self, sealed: bytes | None) -> dict[str, Any]:
        return msgspec.json.decode(self._vault.unseal(sealed), type=dict) if sealed else {}

    def _use(self, stored: list[AnyRow]) -> None:
        rows = {row.name: row for row in stored}
        entries, stations = {}, []
        for name in dict.fromkeys([*self._declared, *rows]):
            row = rows.get(name)
            spec = self.spec_of(name, row)
            if isinstance(spec, ProviderSpec):
                try:
                    version = (row.revision, row.created_at) if row and row.revision else (0, 0)
                    stations.append(self._station_for(spec, version))
                except InvalidRequestError as error:
                    spec = Broken(spec.kind, error.message)
            if spec is not None:
                entries[name] = Entry("boot" if name in self._declared else "saved", spec)
            if isinstance(spec, Broken) and entries[name] != self.entries.get(name):
                log(logging.ERROR, "provider is unusable", provider=name, error=spec.error)
        for station in set(self.roster.stations.values()) - set(stations):
            station.retire()
        stations.sort(key=lambda station: (station.spec.order, not station.spec.from_domains))
        self.roster.use(stations, some_broken=len(entries) > len(stations))
        self.entries = {name: entries[name] for name in [*self.roster.stations, *entries]}

    def _station_for(self, spec: ProviderSpec, version: tuple[int, int]) -> Station:
        station = self.roster.stations.get(spec.name)
        if station and self._versions[spec.name] == version:
            # At most a secret was rotated. Making the provider anew would rotate it again.
            if isinstance(station.spec.settings, dict):
                station.spec.settings.update(spec.settings)
            return station
        spec = dataclasses.replace(spec, settings=dict(spec.settings))
        provider = self.create(spec)
        self._versions[spec.name] = version
        if station is None:
            return Station(self._process, spec, provider)
        station.install(spec, provider)
        return station

    async def _save_secret(self, used: ProviderSpec, secret: str, value: str) -> None:
        replaced = used.settings.get(secret)

        def save(conn: Connection) -> None:
            row = queries.read_provider(conn, used.name)
            given, in_force = self._as_given(used.name, row), self.spec_of(used.name, row)
            # A test with unsaved values, or a send that outlived an edit, rotated another secret.
            if not (isinstance(given, ProviderSpec) and isinstance(in_force, ProviderSpec)):
                return
            if in_force.settings.get(secret) == replaced:
                rotations = self._unseal(row.sealed_rotations if row else None)
                sealed = self.seal(rotations | {secret: (given.settings[secret], value)})
                queries.save_provider(conn, used.name, by_operator=False, sealed_rotations=sealed)

        await self._mirror.change(save)

    def _dispose(self, provider: Provider, name: str) -> None:
        task = asyncio.create_task(calling.close(provider, name))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
