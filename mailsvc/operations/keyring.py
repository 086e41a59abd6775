"""Authenticates API keys and applies their rate limits, from a copy in memory.

`keys.py` has the methods that manage them.
"""

import asyncio
import hashlib
import hmac
import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, select, update

from mailsvc.config.cache import Section
from mailsvc.config.core import Core
from mailsvc.model.callers import ADMIN, Caller, Permission
from mailsvc.model.clock import MINUTE, SECOND
from mailsvc.model.errors import AccessError, MailError, RateLimitError
from mailsvc.model.rates import Rate
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.tables.operations import api_keys

#: A key's `last_used_at` is written at most this often by each process.
_RECORD_USE_EVERY = 5 * MINUTE


@dataclass(frozen=True, slots=True)
class _Bearer(Caller):
    """A caller and the token that it presented. A console session ends when that token does."""

    digest: str = field(default="", repr=False, compare=False)
    valid_until: float = field(default=math.inf, repr=False, compare=False)


@dataclass(slots=True)
class _TokenBucket:
    """A token bucket that holds `rate.count` requests and refills over `rate.period`."""

    rate: Rate
    #: Requests not yet refilled, multiplied by the period so that it stays an integer.
    debt: int = 0
    at: int = 0

    def take(self, now: int) -> int:
        """Takes one token and returns 0. With none left, returns the milliseconds to wait."""
        count, period = self.rate.count, self.rate.period
        self.debt, self.at = max(self.debt - max(now - self.at, 0) * count, 0), now
        if (over := self.debt + period - count * period) > 0:
            return math.ceil(over / count)
        self.debt += period
        return 0


class Keyring:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._bearers: dict[str, _Bearer] = {}
        self._buckets: dict[str | None, _TokenBucket] = {}
        self._next_record_at: dict[str | None, int] = {}
        self._recording: set[asyncio.Task[None]] = set()
        core.cache.keep(Section.API_KEYS, _read_keys, self._use)

    def authenticate(self, token: str) -> Caller:
        """Raises `AccessError` unless the token is valid. It does not read the database."""
        digest = digest_of(token)
        if bearer := self._bearers.get(digest):
            now = self._core.clock.now()
            if now < bearer.valid_until:
                if self._core.clock.monotonic() >= self._next_record_at[bearer.key_id]:
                    self._record_use(bearer, now)
                return bearer
        elif hmac.compare_digest(digest, self._admin_digest):
            return ADMIN
        raise AccessError("the API key is not valid")

    def charge(self, caller: Caller) -> None:
        """Counts one request or message against the key's rate, or raises `RateLimitError`."""
        bucket = self._buckets.get(caller.key_id)
        if bucket and (wait := bucket.take(self._core.clock.monotonic())):
            seconds = math.ceil(wait / SECOND)
            raise RateLimitError(
                f"this API key is limited to {bucket.rate}; try again in {seconds}s",
                retry_after=seconds,
            )

    def session_stamp(self, caller: Caller) -> str:
        """A signature that ties a console session to the caller's token, without revealing it."""
        if isinstance(caller, _Bearer):
            return self._stamp(caller.digest)
        if caller != ADMIN:
            raise ValueError("only a caller that showed a token can have a session")
        return self._stamp(self._admin_digest)

    def caller_for_session(self, key_id: str | None, stamp: str) -> Caller | None:
        """None once the token behind `stamp` has stopped working. The admin key has no id."""
        shown, now = stamp.encode(errors="replace"), self._core.clock.now()
        callers: list[Caller] = [ADMIN]
        if key_id:
            bearers = self._bearers.values()
            callers = [b for b in bearers if b.key_id == key_id and now < b.valid_until]
        return next(
            (c for c in callers if hmac.compare_digest(shown, self.session_stamp(c).encode())), None
        )

    @cached_property
    def _admin_digest(self) -> str:
        return digest_of(self._core.admin_key)

    def _stamp(self, digest: str) -> str:
        return self._core.vault.sign("session stamp", digest.encode())

    def _use(self, rows: list[AnyRow]) -> None:
        bearers: dict[str, _Bearer] = {}
        buckets: dict[str | None, _TokenBucket] = {}
        for row in rows:
            who = (row.id, row.name, Permission(row.permission), row.tenant)
            bearers[row.digest] = _Bearer(*who, row.digest)
            if row.former_digest:
                bearers[row.former_digest] = _Bearer(*who, row.former_digest, row.grace_until)
            if row.rate:
                rate, old = Rate.parse(row.rate), self._buckets.get(row.id)
                buckets[row.id] = old if old and old.rate == rate else _TokenBucket(rate)
        self._next_record_at = {row.id: self._next_record_at.get(row.id, 0) for row in rows}
        self._bearers, self._buckets = bearers, buckets

    def _record_use(self, bearer: _Bearer, now: int) -> None:
        async def record() -> None:
            with suppress(MailError):
                used = {"last_used_at": now}
                await self._core.database.write(update_key, bearer.key_id or "", used)

        self._next_record_at[bearer.key_id] = self._core.clock.monotonic() + _RECORD_USE_EVERY
        task = asyncio.create_task(record())
        self._recording.add(task)
        task.add_done_callback(self._recording.discard)


def digest_of(token: str) -> str:
    # A token is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _read_keys(conn: Connection) -> list[AnyRow]:
    return list(conn.execute(select(api_keys)))


def update_key(conn: Connection, id: str, columns: dict[str, Any]) -> None:
    conn.execute(update(api_keys).where(api_keys.c.id == id).values(columns))
