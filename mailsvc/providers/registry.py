"""Builds the active providers from the boot configuration and the database.

It updates them when an operator saves one. Sends in flight finish with the old settings.
"""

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

from mailsvc.config.cache import ConfigCache, Section
from mailsvc.config.secrets import Vault
from mailsvc.config.settings import Config
from mailsvc.model.errors import ConfigError, InvalidRequestError
from mailsvc.model.logs import log
from mailsvc.providers import calling, queries
from mailsvc.providers.active import ActiveProvider, ProcessContext
from mailsvc.providers.contract import Provider
from mailsvc.providers.kinds import GROUP, find_kind
from mailsvc.providers.selector import ProviderSelector
from mailsvc.providers.smtp.url import fields_from_url
from mailsvc.providers.spec import (
    ProviderSpec,
    create_provider,
    parse_boot_spec,
    parse_spec,
    with_secret,
)
from mailsvc.providers.suspicion import Hold
from mailsvc.store.database import Database
from mailsvc.store.tables.base import AnyRow


@dataclass(frozen=True, slots=True)
class BrokenProvider:
    """A provider that can't be made, usually because its plug-in is gone or fails to import."""

    kind: str
    error: str


@dataclass(frozen=True, slots=True)
class RegisteredProvider:
    source: Literal["boot", "saved"]
    spec: ProviderSpec | BrokenProvider


class ProviderRegistry:
    def __init__(
        self,
        database: Database,
        cache: ConfigCache,
        vault: Vault,
        declared: dict[str, ProviderSpec | BrokenProvider],
        lease: int,
    ) -> None:
        self.selector = ProviderSelector(database)
        self.entries: dict[str, RegisteredProvider] = {}
        self._cache = cache
        self._vault = vault
        self._declared = declared
        self._process = ProcessContext(database.clock, secrets.token_hex(8), lease, self._dispose)
        self._versions: dict[str, tuple[int, int]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        cache.keep(Section.PROVIDERS, queries.read_providers, self._use)
        cache.keep(Section.PROVIDERS, queries.read_holds, self._use_holds)

    def seal(self, value: Any) -> bytes:
        return self._vault.seal(msgspec.json.encode(value))

    def spec_of(self, name: str, row: AnyRow | None) -> ProviderSpec | BrokenProvider | None:
        """The provider as the configuration and its row, if any, describe it."""
        spec = self._as_given(name, row)
        if row is None or not isinstance(spec, ProviderSpec):
            return spec
        if row.enabled is not None:
            spec = dataclasses.replace(spec, enabled=row.enabled)
        for secret, (given, rotated) in self._unseal(row.sealed_rotations).items():
            # Ignore the rotated secret if the operator has set a new one since.
            if spec.settings.get(secret) == given:
                spec = with_secret(spec, secret, rotated)
        return spec

    def create(self, spec: ProviderSpec) -> Provider:
        return create_provider(spec, self._process.clock, partial(self._save_secret, spec))

    def create_for_test(self, spec: ProviderSpec) -> ActiveProvider:
        """One with a connection and a breaker of its own, and no rate. The caller retires it."""
        unlimited = dataclasses.replace(spec, rate=None)
        return ActiveProvider(self._process, unlimited, self.create(spec))

    async def close(self) -> None:
        for active in self.selector.active_providers.values():
            active.retire()
        await asyncio.gather(*self._closing)

    def _as_given(self, name: str, row: AnyRow | None) -> ProviderSpec | BrokenProvider | None:
        if name in self._declared or row is None or row.sealed_fields is None:
            return self._declared.get(name)
        fields = self._unseal(row.sealed_fields)
        try:
            return parse_spec(name, fields)
        except InvalidRequestError as error:
            return BrokenProvider(fields.get("kind", "smtp"), error.message)

    def _unseal(self, sealed: bytes | None) -> dict[str, Any]:
        return msgspec.json.decode(self._vault.unseal(sealed), type=dict) if sealed else {}

    def _use(self, stored: list[AnyRow]) -> None:
        rows = {row.name: row for row in stored}
        entries, active_providers = {}, []
        for name in dict.fromkeys([*self._declared, *rows]):
            row = rows.get(name)
            spec = self.spec_of(name, row)
            if isinstance(spec, ProviderSpec):
                try:
                    version = (row.revision, row.created_at) if row and row.revision else (0, 0)
                    active_providers.append(self._active_for(spec, version))
                except InvalidRequestError as error:
                    spec = BrokenProvider(spec.kind, error.message)
            if spec is not None:
                entries[name] = RegisteredProvider(
                    "boot" if name in self._declared else "saved", spec
                )
            if isinstance(spec, BrokenProvider) and entries[name] != self.entries.get(name):
                log(logging.ERROR, "provider is unusable", provider=name, error=spec.error)
        for active in set(self.selector.active_providers.values()) - set(active_providers):
            active.retire()
        active_providers.sort(key=lambda active: (active.spec.order, not active.spec.from_domains))
        self.selector.use(active_providers, some_broken=len(entries) > len(active_providers))
        self.entries = {name: entries[name] for name in [*self.selector.active_providers, *entries]}

    def _use_holds(self, holds: dict[str, Hold]) -> None:
        for name, active in self.selector.active_providers.items():
            active.suspicion.use(holds.get(name), self._process.clock.monotonic())

    def _active_for(self, spec: ProviderSpec, version: tuple[int, int]) -> ActiveProvider:
        active = self.selector.active_providers.get(spec.name)
        if active and self._versions[spec.name] == version:
            # Only a rotated secret can have changed. A new instance would rotate it again.
            if isinstance(active.spec.settings, dict):
                active.spec.settings.update(spec.settings)
            return active
        spec = dataclasses.replace(spec, settings=dict(spec.settings))
        provider = self.create(spec)
        self._versions[spec.name] = version
        if active is None:
            return ActiveProvider(self._process, spec, provider)
        active.install(spec, provider)
        return active

    async def _save_secret(self, used: ProviderSpec, secret: str, value: str) -> None:
        replaced = used.settings.get(secret)

        def save(conn: Connection) -> None:
            row = queries.read_provider(conn, used.name)
            given, in_force = self._as_given(used.name, row), self.spec_of(used.name, row)
            # Save it only if it replaces the current secret. A test mail with unsaved settings, or
            # a send that began before an edit, has rotated a different one.
            if not (isinstance(given, ProviderSpec) and isinstance(in_force, ProviderSpec)):
                return
            if in_force.settings.get(secret) == replaced:
                rotations = self._unseal(row.sealed_rotations if row else None)
                sealed = self.seal(rotations | {secret: (given.settings[secret], value)})
                queries.save_provider(conn, used.name, by_operator=False, sealed_rotations=sealed)

        await self._cache.change(Section.PROVIDERS, save)

    def _dispose(self, provider: Provider, name: str) -> None:
        task = asyncio.create_task(calling.close(provider, name))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


def declared_providers(config: Config) -> dict[str, ProviderSpec | BrokenProvider]:
    found: dict[str, ProviderSpec | BrokenProvider] = {}
    for name, label, kind, parse in _declarations(config):
        if name in found:
            raise ConfigError(f"{label}: MAILSVC_SMTP_URL already declares a provider of that name")
        try:
            found[name] = parse()
        except InvalidRequestError as error:
            if not _fails_to_import(kind):
                raise ConfigError(f"{label}: {error.message}") from None
            found[name] = BrokenProvider(kind, error.message)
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
        return bool(entry_points(group=GROUP, name=kind))
    return False
