"""Reads one mailbox at its `every` interval, in whichever process takes its lease."""

import asyncio
import logging
import secrets
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import Connection

from mailsvc.config.core import Core
from mailsvc.delivery.mailboxes import queries
from mailsvc.delivery.mailboxes.errors import LeaseLostError, MailboxError
from mailsvc.delivery.mailboxes.round import ApplyBounce, Round
from mailsvc.delivery.mailboxes.spec import MailboxSpec
from mailsvc.model.clock import SECOND
from mailsvc.model.errors import MailError
from mailsvc.model.logs import log
from mailsvc.providers.contract import Setup
from mailsvc.providers.oauth2 import Tokens
from mailsvc.store.tables.base import AnyRow
from mailsvc.store.transaction import now

if TYPE_CHECKING:
    from mailsvc.delivery.mailboxes.imap import Folder

_REFRESH_TOKEN = "oauth2.refresh_token"
_TOKEN_SECONDS = 30
#: Between rounds while there is a backlog.
_PAUSE = SECOND


class Reader:
    def __init__(self, core: Core, apply: ApplyBounce, spec: MailboxSpec) -> None:
        self.spec = spec
        self._database = core.database
        self._vault = core.vault
        self._apply = apply
        self._lease = round(core.config.lease_seconds * SECOND)
        #: `Tokens` looks here for a refresh token that another process has rotated.
        self._rotated: dict[str, str] = {}
        self._woken = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        setup = Setup(
            name=spec.name, settings=self._rotated, clock=core.clock, save_secret=self._save_token
        )
        self._tokens: Tokens | None = None
        if spec.grant:
            self._tokens = Tokens(spec.grant, setup, timeout=_TOKEN_SECONDS, ca_file=spec.ca_file)

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_reading())

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._tokens:
            await self._tokens.close()

    async def check(self) -> int:
        """Opens the folder and counts its messages, but reads none. Raises `MailboxError`."""
        row = await self._database.read(queries.read_row, self.spec.name)
        async with self._open(row) as folder:
            return folder.count

    async def read_now(self) -> bool:
        """One round, due or not. False if another is under way."""
        was_read = await self._read(only_if_due=False)
        self._woken.set()
        return was_read

    async def _keep_reading(self) -> None:
        # The first read happens even if it is not due: the restart may have corrected a setting.
        only_if_due = False
        while True:
            wait = self.spec.every
            try:
                await self._read(only_if_due=only_if_due)
                only_if_due = True
                self._woken.clear()
                wait = await self._database.read(self._time_until_due)
            except MailError as error:
                self._log(logging.WARNING, "bounce mailbox not read", error=error.message)
            except Exception:
                self._log(logging.ERROR, "bounce mailbox not read", trace=True)
            await self._database.clock.wait_for(self._woken, wait)
            self._woken.clear()

    def _time_until_due(self, conn: Connection) -> int:
        row, every = queries.read_row(conn, self.spec.name), self.spec.every
        if row is None or row.holder:
            return min(every, self._lease)
        return int(min(max(row.due_at - now(conn), _PAUSE), every))

    async def _read(self, *, only_if_due: bool) -> bool:
        name, holder = self.spec.name, secrets.token_hex(8)
        every = self.spec.every if only_if_due else None
        row = await self._database.write(queries.claim, name, holder, self._lease, every)
        if row is None:
            return False
        renewing = asyncio.create_task(self._keep_renewing(holder))
        # If the round is cut short, the lease is freed and the read stays due.
        outcome: dict[str, Any] = {}
        try:
            with suppress(LeaseLostError):
                outcome = await self._run_round(row)
        finally:
            renewing.cancel()
            with suppress(LeaseLostError):
                await self._database.write(
                    lambda conn: queries.save(conn, name, holder, holder=None, **outcome)
                )
        return True

    async def _run_round(self, row: AnyRow) -> dict[str, Any]:
        """Returns the columns that say how it went."""
        reading, outcome = Round(self._database, self._apply, self.spec, row), {}
        try:
            async with self._open(row) as folder:
                await reading.run(folder)
            error = reading.error
            outcome["read_at"] = self._database.clock.now()
        except MailboxError as failure:
            error = failure
        if error and str(error) != row.error:
            self._log(logging.WARNING, "bounce mailbox failed", error=error, hint=error.hint)
        elif row.error and not error:
            self._log(logging.INFO, "bounce mailbox recovered")
        instant = self._database.clock.now()
        return outcome | {
            "error": error and str(error),
            "hint": error and error.hint,
            "tried_at": instant,
            "due_at": instant + (_PAUSE if reading.has_more else self.spec.every),
        }

    async def _keep_renewing(self, holder: str) -> None:
        while True:
            await self._database.clock.sleep(self._lease // 3)
            with suppress(MailError):
                await self._database.write(queries.renew, self.spec.name, holder, self._lease)

    def _open(self, row: AnyRow | None) -> AbstractAsyncContextManager["Folder"]:
        from mailsvc.delivery.mailboxes.imap import open_folder

        if self.spec.grant and row and row.sealed_refresh_token:
            given, rotated = msgspec.json.decode(self._vault.unseal(row.sealed_refresh_token))
            # Ignore the rotated token if the operator has configured a new one since.
            if given == self.spec.grant.refresh_token:
                self._rotated[_REFRESH_TOKEN] = rotated
        return open_folder(self.spec, self._tokens)

    async def _save_token(self, _: str, rotated: str) -> None:
        assert self.spec.grant
        sealed = self._vault.seal(msgspec.json.encode((self.spec.grant.refresh_token, rotated)))
        await self._database.write(queries.save_refresh_token, self.spec.name, sealed)

    def _log(self, level: int, event: str, **fields: Any) -> None:
        log(level, event, mailbox=self.spec.name, **fields)
