"""Saves and resets the live settings. One that was never saved keeps its boot value."""

import logging
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Never, TypeAlias

import msgspec
from msgspec import UNSET, UnsetType
from sqlalchemy import Connection

from mailsvc.config import queries
from mailsvc.config.audit import record_change
from mailsvc.config.cache import ConfigCache, Section
from mailsvc.config.settings import LIVE, Declared, Source, current_settings
from mailsvc.model.callers import LOCAL, Caller
from mailsvc.model.errors import ConfigError, InvalidRequestError, Mistakes, NotFoundError, quoted
from mailsvc.model.logs import log
from mailsvc.model.parsing import as_written

#: Called with the new values, in the transaction that saves or resets them.
SettingsObserver: TypeAlias = Callable[[Connection, Mapping[str, Any]], None]

NOT_DURABLE = "queued delivery needs a durable database, and this one is in memory"


class SettingState(msgspec.Struct, frozen=True, omit_defaults=True):
    value: Any
    source: Source
    effective: Any
    #: Why `effective` is not `value`.
    reason: str | None = None


class Settings:
    def __init__(
        self,
        cache: ConfigCache,
        declared: Mapping[str, Declared],
        on_change: SettingsObserver,
        *,
        durable: bool,
    ) -> None:
        self._cache = cache
        self._durable = durable
        self._on_change = on_change
        self._boot = {name: _at_boot(name, declared.get(name)) for name in LIVE}
        queued = self._boot["queue_delivery"]
        if not durable and queued.value and queued.source != "default":
            raise ConfigError(
                f"{declared['queue_delivery'].label}: {NOT_DURABLE}; "
                "use a SQLite file or PostgreSQL, or turn it off"
            )
        self._use(({}, frozenset()))
        cache.keep(
            Section.SETTINGS,
            lambda conn: (queries.read_settings(conn), queries.read_paused(conn)),
            self._use,
        )

    @property
    def version(self) -> int:
        """The version of the whole cache, which any section's change raises."""
        return self._cache.version

    @property
    def retries(self) -> int:
        return self.current.retries

    async def refresh(self) -> None:
        await self._cache.refresh()

    def get(self) -> dict[str, SettingState]:
        return dict(self._states)

    async def update(
        self,
        changes: Mapping[str, Any] | None = None,
        /,
        *,
        queue_delivery: bool | UnsetType = UNSET,
        from_: str | UnsetType | None = UNSET,
        retries: int | UnsetType = UNSET,
        timezone: str | UnsetType = UNSET,
        brand_name: str | UnsetType | None = UNSET,
        brand_logo_url: str | UnsetType | None = UNSET,
        brand_color: str | UnsetType = UNSET,
        cors_origins: str | Sequence[str] | UnsetType | None = UNSET,
        keep_jobs: str | timedelta | UnsetType = UNSET,
        keep_content: str | timedelta | UnsetType = UNSET,
        keep_emails: str | timedelta | UnsetType = UNSET,
        caller: Caller = LOCAL,
        **unknown: Never,
    ) -> dict[str, SettingState]:
        """Saves settings, given as a mapping, as keywords or both. It saves all of them or none."""
        keywords = {
            "queue_delivery": queue_delivery,
            "from_": from_,
            "retries": retries,
            "timezone": timezone,
            "brand_name": brand_name,
            "brand_logo_url": brand_logo_url,
            "brand_color": brand_color,
            "cors_origins": cors_origins,
            "keep_jobs": keep_jobs,
            "keep_content": keep_content,
            "keep_emails": keep_emails,
        }
        named = {name: value for name, value in keywords.items() if value is not UNSET} | unknown
        checked, mistakes = {}, Mistakes()
        for name, value in {**(changes or {}), **as_written(named)}.items():
            if name not in LIVE:
                raise InvalidRequestError(_not_a_setting(name))
            with mistakes:
                checked[name] = LIVE[name].read(value, name)
        mistakes.raise_if_any()

        def save(conn: Connection) -> None:
            for name, value in checked.items():
                queries.save_setting(conn, name, value)
                shown = msgspec.json.encode(value).decode()
                record_change(conn, caller, "setting.saved", name, shown)
            self._on_change(conn, checked)

        await self._cache.change(Section.SETTINGS, save)
        if checked.get("queue_delivery") and not self._durable:
            log(logging.ERROR, f"{NOT_DURABLE}; delivery stays inline")
        return self.get()

    async def reset(self, name: str, *, caller: Caller = LOCAL) -> dict[str, SettingState]:
        """Deletes the saved value, so that the boot value applies again."""
        if name not in LIVE:
            raise NotFoundError(_not_a_setting(name))

        def forget(conn: Connection) -> None:
            queries.delete_setting(conn, name)
            record_change(conn, caller, "setting.reset", name)
            self._on_change(conn, {name: self._boot[name].value})

        await self._cache.change(Section.SETTINGS, forget)
        return self.get()

    def _use(self, stored: tuple[dict[str, Any], frozenset[int]]) -> None:
        saved, self.paused = stored
        states = self._boot | {
            name: SettingState(value, "saved", value)
            for name, value in saved.items()
            if name in LIVE
        }
        if not self._durable and (queued := states["queue_delivery"]).value:
            states["queue_delivery"] = SettingState(True, queued.source, False, NOT_DURABLE)
        self._states = states
        self.current = current_settings({name: state.effective for name, state in states.items()})


def _at_boot(name: str, declared: Declared | None) -> SettingState:
    setting = LIVE[name]
    if declared is None:
        return SettingState(setting.default, "default", setting.default)
    try:
        value = setting.read(declared.value, declared.label)
    except InvalidRequestError as error:
        raise ConfigError(error.message) from None
    return SettingState(value, declared.source, value)


def _not_a_setting(name: str) -> str:
    return f"{quoted(name)} is not a live setting; those are {', '.join(LIVE)}"
