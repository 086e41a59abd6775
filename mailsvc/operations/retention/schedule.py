"""Runs retention every `maintenance_seconds`, in one of the processes that share a database."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, select, update

from mailsvc.config.core import Core
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import MailError
from mailsvc.model.logs import log
from mailsvc.operations.retention.prune import Retention
from mailsvc.store.tables.settings import cluster
from mailsvc.store.transaction import now

#: A run may start this fraction of the interval early, so that timer or clock drift skips none.
_SLACK = 0.1


class RetentionSchedule:
    def __init__(self, core: Core, retention: Retention) -> None:
        self._core = core
        self._retention = retention
        self._interval = round(core.config.maintenance_seconds * SECOND)
        self._scheduler: Any = None
        self._running: asyncio.Task[bool] | None = None
        self._watchdog: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        from apscheduler.schedulers.asyncio import AsyncIOScheduler

        # Counted from the last run anywhere, so that frequent restarts can't put it off for ever.
        since = self._core.clock.now() - await self._core.database.read(last_run)
        wait = min(max(self._interval - since, 0), self._interval)
        self._scheduler = AsyncIOScheduler(timezone=UTC)
        self._scheduler.add_job(
            self._tick,
            "interval",
            seconds=self._interval / SECOND,
            next_run_time=datetime.now(UTC) + timedelta(milliseconds=wait),
            misfire_grace_time=None,
            coalesce=True,
            max_instances=2,
        )
        self._scheduler.start()
        self._arm_watchdog()

    async def stop(self) -> None:
        scheduler, self._scheduler = self._scheduler, None
        if self._watchdog:
            self._watchdog.cancel()
        if scheduler:
            scheduler.pause()
            # Lets a tick that has been started end, since APScheduler logs one that it cancels.
            await asyncio.sleep(0)
            scheduler.shutdown(wait=False)
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def maintain_if_due(self) -> bool:
        """Runs retention unless some process ran it recently. Returns whether this one did."""
        database, gap = self._core.database, round(self._interval * (1 - _SLACK))
        try:
            if not await database.write(claim_run, gap):
                return False
            pruned = await self._run_or_release()
            level = logging.INFO if any(pruned.values()) else logging.DEBUG
            log(level, "retention ran", trace=False, **{name: n for name, n in pruned.items() if n})
        except MailError as error:
            log(logging.WARNING, "retention failed", error=error.message)
        except Exception:
            log(logging.ERROR, "retention failed", trace=True)
        return True

    async def _run_or_release(self) -> dict[str, int]:
        try:
            return asdict(await self._retention.run())
        except asyncio.CancelledError:
            with suppress(MailError):
                await self._core.database.write(release_run, self._interval)
            raise

    def _arm_watchdog(self) -> None:
        """Starts a run if the next is late. APScheduler would stall when the clock is set back."""

        def run_now() -> None:
            for job in self._scheduler.get_jobs():
                job.modify(next_run_time=datetime.now(UTC))

        if self._watchdog:
            self._watchdog.cancel()
        if self._scheduler:
            seconds = self._interval * (1 + _SLACK) / SECOND
            self._watchdog = asyncio.get_running_loop().call_later(seconds, run_now)

    async def _tick(self) -> None:
        self._arm_watchdog()
        # A task of our own, which `stop` can wait for before the database closes.
        if self._scheduler and (self._running is None or self._running.done()):
            self._running = asyncio.create_task(self.maintain_if_due())


def last_run(conn: Connection) -> int:
    return int(conn.execute(select(cluster.c.maintained_at)).scalar_one())


def claim_run(conn: Connection, gap: int) -> bool:
    """Records that a run starts now. False if any process started one within `gap`.

    A recorded time far in the future came from a wrong clock, and is ignored.
    """
    recent = cluster.c.maintained_at.between(now(conn) - gap + 1, now(conn) + gap)
    return bool(
        conn.execute(update(cluster).where(~recent).values(maintained_at=now(conn))).rowcount
    )


def release_run(conn: Connection, interval: int) -> None:
    """Makes maintenance due now, for a run that was cut short."""
    conn.execute(update(cluster).values(maintained_at=now(conn) - interval))
