"""One round of reading an open folder: its new messages, then those that could not be read before.

The position is saved in the transaction that records a message, so each is recorded once.
"""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import msgspec
from sqlalchemy import Connection

from mailsvc.delivery.mailboxes import queries
from mailsvc.delivery.mailboxes.errors import LeaseLostError, MailboxError, RefusedError
from mailsvc.delivery.mailboxes.spec import MailboxSpec
from mailsvc.mime.bounces.reports import BounceReport, read_report
from mailsvc.model.clock import DAY, MINUTE, to_datetime
from mailsvc.model.errors import StoreError
from mailsvc.model.logs import log
from mailsvc.model.sharing import off_loop
from mailsvc.store.database import Database
from mailsvc.store.tables.base import AnyRow

if TYPE_CHECKING:
    from mailsvc.delivery.mailboxes.imap import Folder

ApplyBounce: TypeAlias = Callable[[Connection, BounceReport], object]

#: How far back the first read of a large folder goes. A dead address would bounce again anyway.
FIRST_READ = 7 * DAY
MOST_MESSAGES = 500
MOST_TRIES = 5
_LONGEST_ROUND = MINUTE
#: With this many messages waiting for a retry, the server is likely at fault: read no new ones.
_MOST_PUT_OFF = 20


@dataclass(frozen=True, slots=True)
class ReadProgress:
    """Columns of the mailbox's row, where they are explained."""

    source: str | None
    uid_validity: int | None
    last_uid: int
    put_off: dict[int, int]
    messages: int
    reports: int
    skipped: int

    @classmethod
    def of(cls, row: AnyRow) -> Self:
        columns = {name: getattr(row, name) for name in cls.__slots__}
        columns["put_off"] = msgspec.json.decode(row.put_off, type=dict[int, int])
        return cls(**columns)


class Round:
    def __init__(
        self, database: Database, apply: ApplyBounce, spec: MailboxSpec, row: AnyRow
    ) -> None:
        """`row` is the mailbox's row, as `queries.claim` returned it."""
        self._database = database
        self._apply = apply
        self._spec = spec
        self._row = row
        self._progress = ReadProgress.of(row)
        #: Whether new messages are left, so that the next round should start soon.
        self.has_more = False
        #: The error of the latest message that could not be read.
        self.error: MailboxError | None = None

    async def run(self, folder: "Folder") -> None:
        clock = self._database.clock
        deadline = clock.monotonic() + _LONGEST_ROUND
        await self._reset_position_if_stale(folder)
        earlier = sorted(self._progress.put_off, key=self._progress.put_off.__getitem__)
        uids, end = await folder.uids_after(self._progress.last_uid)
        for number, uid in enumerate(uids):
            if len(self._progress.put_off) >= _MOST_PUT_OFF:
                break
            if number == MOST_MESSAGES or (number and clock.monotonic() >= deadline):
                self.has_more = True
                return
            await self._read(folder, uid, more_follow=uid != uids[-1])
        else:
            if end > self._progress.last_uid:
                await self._save(replace(self._progress, last_uid=end))
            if end < folder.top_uid:
                self.has_more = True
                return
        for uid in earlier:
            await self._read(folder, uid, more_follow=False)
            if clock.monotonic() >= deadline:
                break

    async def _reset_position_if_stale(self, folder: "Folder") -> None:
        """With a new UIDVALIDITY, the stored UIDs mean nothing (RFC 3501 §2.3.1.1)."""
        before, source = self._progress, self._spec.source
        is_same = (before.source, before.uid_validity) == (source, folder.uid_validity)
        # If the UIDs have gone down, the folder was restored from a backup.
        if is_same and before.last_uid <= folder.top_uid:
            return
        since = self._database.clock.now() - FIRST_READ
        if before.source == source and self._row.read_at:
            since = min(since, self._row.read_at - DAY)
        is_small = folder.count <= MOST_MESSAGES
        uid = 0 if is_small else await folder.last_uid_before(to_datetime(since).date())
        await self._save(
            replace(
                before, source=source, uid_validity=folder.uid_validity, last_uid=uid, put_off={}
            )
        )

    async def _read(self, folder: "Folder", uid: int, *, more_follow: bool) -> None:
        before = self._progress
        others = {other: tries for other, tries in before.put_off.items() if other != uid}
        after = replace(before, last_uid=max(uid, before.last_uid), put_off=others)
        try:
            data = await folder.fetch(uid)
            report = await off_loop(read_report, data) if data else None
            messages, reports = after.messages + bool(data), after.reports + bool(report)
            await self._save(replace(after, messages=messages, reports=reports), report)
            return
        except (StoreError, LeaseLostError):
            raise
        except MailboxError as error:
            failure = error
        except Exception as error:
            log(logging.ERROR, "bounce could not be recorded", mailbox=self._spec.name, trace=True)
            cause = type(error).__name__
            failure = RefusedError(f"could not record the message with UID {uid}: {cause}")
        if (tries := before.put_off.get(uid, 0) + 1) < MOST_TRIES:
            await self._save(replace(after, put_off=others | {uid: tries}))
        else:
            await self._save(replace(after, skipped=after.skipped + 1))
            log(logging.WARNING, "message skipped", mailbox=self._spec.name, error=failure)
        self.error = failure
        if not isinstance(failure, RefusedError):
            # The connection is lost. The rest are read on a new one.
            self.has_more = more_follow
            raise failure

    async def _save(self, progress: ReadProgress, report: BounceReport | None = None) -> None:
        columns = asdict(progress) | {"put_off": msgspec.json.encode(progress.put_off).decode()}

        def save(conn: Connection) -> None:
            queries.save(conn, self._spec.name, self._row.holder, **columns)
            if report:
                self._apply(conn, report)

        await self._database.write(save)
        self._progress = progress
