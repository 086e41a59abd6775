"""`mailsvc send --rows`: checks every row, stores the emails, then runs a worker to send them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from mailsvc.cli.output import printable, progress_bar, say
from mailsvc.cli.running import open_service
from mailsvc.cli.send_status import EXIT_FAILED, EXIT_OK, NEEDS_A_WORKER, PAUSED, WORDS, exit_status
from mailsvc.model.errors import InvalidRequestError, MailError
from mailsvc.model.requests import SendRequest
from mailsvc.model.text import counted
from mailsvc.service.mail_service import MailService
from mailsvc.service.mailing import BadRow, CheckedRow, Mailing, MailingRow, RepeatedRow
from mailsvc.service.session_progress import SessionProgress, follow_session, session_progress

RUN_AGAIN = "Run the same command again to carry on: nobody gets a second copy."
#: Bad or repeated rows past this many are counted, but not listed.
_MOST_LISTED = 100
_PREVIEWS = 5


async def send_rows(
    config: Path | None,
    base: SendRequest,
    rows: Iterable[MailingRow | BadRow],
    *,
    dry_run: bool,
    queue_only: bool,
    wait_seconds: float,
) -> int:
    session_id = base.session_id or ""
    async with open_service(config, if_missing="pretend" if dry_run else "create") as mail:
        with closing(Mailing(mail, base)) as mailing:
            counts = await _check(mailing, rows, previews=_PREVIEWS if dry_run else 0)
            if counts["bad"]:
                say(f"{counted(counts['bad'], 'row')} to fix. Nothing was sent.", err=True)
                return EXIT_FAILED
            if dry_run:
                say(f"Dry run: {_summary(counts['new'], counts['old'])}. Nothing was sent.")
                return EXIT_OK
            await _queue(mailing, counts["new"] + counts["old"])
        found = await session_progress(mail, session_id)
    if found.counts["queued"] and not (queue_only or found.paused):
        found = await _deliver(config, session_id, wait_seconds)
    _report(session_id, found)
    return exit_status(found.counts, queue_only=queue_only)


async def _check(
    mailing: Mailing, rows: Iterable[MailingRow | BadRow], previews: int
) -> Counter[str]:
    counts: Counter[str] = Counter()
    with progress_bar() as bar:
        task = bar.add_task("Checking", total=None, note="")
        async for result in mailing.check(rows):
            bar.advance(task)
            if isinstance(result, CheckedRow):
                counts["new" if result.is_new else "old"] += 1
                if result.is_new and counts["new"] <= previews:
                    subject = "(sensitive)" if result.subject is None else result.subject
                    say(f"To {result.address}: {subject}")
                continue
            kind = "repeated" if isinstance(result, RepeatedRow) else "bad"
            counts[kind] += 1
            if counts[kind] <= _MOST_LISTED:
                bar.console.out(printable(f"line {result.line}: {_why_left_out(result)}"))
    for kind in ("bad", "repeated"):
        if counts[kind] > _MOST_LISTED:
            say(f"… and {counts[kind] - _MOST_LISTED:,} more {kind} rows.", err=True)
    if not counts:
        raise InvalidRequestError("the file has a header but no rows")
    return counts


def _why_left_out(result: BadRow | RepeatedRow) -> str:
    if isinstance(result, BadRow):
        return result.message
    return f"{result.address} is already on line {result.first_line}, so this row is left out"


async def _queue(mailing: Mailing, total: int) -> None:
    stored = 0
    try:
        with progress_bar() as bar:
            task = bar.add_task("Storing", total=total, note="")
            async for is_new in mailing.queue():
                stored += is_new
                bar.advance(task)
    except MailError:
        say(f"Only some of the rows may have been stored. {RUN_AGAIN}", err=True)
        raise
    say(f"Stored {_summary(stored, total - stored)}.")


def _summary(new: int, old: int) -> str:
    known = f"; {old:,} left out, as this session has had them before" if old else ""
    return counted(new, "new email") + known


async def _deliver(config: Path | None, session_id: str, wait_seconds: float) -> SessionProgress:
    """Runs a worker. Leases make that safe beside any other."""
    async with MailService(config=config) as mail:
        with progress_bar() as bar:
            task = bar.add_task("Sending", total=None, note="")
            async for found in follow_session(mail, session_id, wait_seconds):
                total, note = found.counts.total(), printable(found.reasons.get("queued", ""))
                done = total - found.counts["queued"]
                bar.update(task, total=total, completed=done, note=note[:60])
        # Let mail in flight finish first, so that the report is final.
        await mail.stop_claiming()
        await mail.finish_work()
        return await session_progress(mail, session_id)


def _report(session_id: str, found: SessionProgress) -> None:
    say(f"Session {session_id}, all runs together:")
    for status, words in WORDS.items():
        if found.counts[status] or status == "sent":
            reason = f" (such as {found.reasons[status]})" if status in found.reasons else ""
            say(f"  {found.counts[status]:,} {words}{reason}")
    if found.counts["failed"]:
        say("`mailsvc queue failed` lists what failed, and `mailsvc queue replay` tries it again.")
    if found.paused:
        say(PAUSED)
    if found.counts["queued"]:
        say(NEEDS_A_WORKER)
