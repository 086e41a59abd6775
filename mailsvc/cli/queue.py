"""`mailsvc queue`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from mailsvc.cli.output import echo_json, echo_table, json_option, printable
from mailsvc.cli.running import call_service, config_option
from mailsvc.model.clock import to_datetime
from mailsvc.model.requests import PriorityName
from mailsvc.queue.records import Paused, Purged, Replayed

if TYPE_CHECKING:
    from mailsvc.service.mail_service import MailService

T = TypeVar("T")

_FILTERS = (
    ("--to", "to", "Only mail to this address."),
    ("--tag", "tag", "Only mail with this tag, as NAME or NAME:VALUE."),
    ("--session-id", "session_id", "Only mail of this session."),
    ("--provider", "provider", "Only mail last tried with this provider."),
    ("--since", "since", "Only mail accepted since this RFC 3339 time."),
    ("--until", "until", "Only mail accepted until this RFC 3339 time."),
    ("--search", "q", "Only mail with this text in its subject or addresses."),
)
_JOBS_SHOWN = 20
_priority_option = click.option(
    "--priority", type=click.Choice(get_args(PriorityName)), help="Only this priority."
)


def _filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag, name, about in reversed(_FILTERS):
        command = click.option(flag, name, help=about)(command)
    return command


def _selection_options(command: Callable[..., None]) -> Callable[..., None]:
    every = click.option("--all", "every", is_flag=True, help="Every dead letter.")
    return click.argument("ids", nargs=-1)(every(_filter_options(command)))


@click.group()
def queue() -> None:
    """See and steer the queue and its dead letters."""


@queue.command()
@json_option
@config_option
def state(as_json: bool, config: Path | None) -> None:
    """Show the totals, and the first jobs that are unfinished or failed."""
    found = call_service(config, lambda mail: mail.queue.state())
    if as_json:
        echo_json(found)
        return
    totals = found.queue
    click.echo(
        f"{totals.total_pending} pending, {totals.total_processing} processing, "
        f"{totals.total_failed} failed, {totals.stuck_count} stuck"
    )
    if found.paused:
        click.echo(_pause_line(Paused(found.paused)))
    if jobs := totals.messages[:_JOBS_SHOWN]:
        click.echo()
        echo_table(
            ("id", "type", "status", "due", "email", "error"),
            [
                (
                    j.id,
                    j.message_type,
                    j.status,
                    to_datetime(j.due_at_epoch or j.created_at_epoch),
                    j.email_id,
                    j.error,
                )
                for j in jobs
            ],
        )
        more = totals.total_pending + totals.total_processing + totals.total_failed - len(jobs)
        if more > 0:
            click.echo(f"And {more:,} more.")


@queue.command()
@_filter_options
@click.option("--limit", default=20, type=click.IntRange(1, 100), show_default=True)
@click.option("--after", metavar="ID", help="Go on from this dead letter.")
@json_option
@config_option
def failed(as_json: bool, config: Path | None, **filters: Any) -> None:
    """List the dead letters, newest first."""
    page = call_service(config, lambda mail: mail.queue.failed(**filters))
    if as_json:
        echo_json(page)
    elif not page.data:
        is_narrowed = any(value for name, value in filters.items() if name != "limit")
        click.echo("No dead letters match." if is_narrowed else "No dead letters.")
    else:
        echo_table(
            ("id", "type", "failed", "attempts", "email", "error"),
            [
                (d.id, d.message_type, d.failed_at, d.attempts, d.email_id, d.error)
                for d in page.data
            ],
        )
        if page.has_more:
            click.echo(f"For older ones, add --after {page.data[-1].id}")


@queue.command()
@_selection_options
@json_option
@config_option
def replay(as_json: bool, config: Path | None, **options: Any) -> None:
    """Try dead letters again, chosen by their IDS or their emails', by filters, or --all."""
    selection = _selection(**options)
    answers, missed = _call_for_each_id(
        config, selection, lambda mail: mail.queue.replay, "replayed"
    )
    done = Replayed(sum(a.replayed for a in answers), sum(a.skipped for a in answers))
    skipped = f" Skipped {done.skipped} that can no longer be replayed." if done.skipped else ""
    _report(done, as_json, f"Replayed {done.replayed}.{skipped}")
    _fail_if_missed(missed, "replayed")


@queue.command()
@_selection_options
@json_option
@config_option
def purge(as_json: bool, config: Path | None, **options: Any) -> None:
    """Delete dead letters, chosen as for replay. Their emails stay, as failed."""
    selection = _selection(**options)
    answers, missed = _call_for_each_id(config, selection, lambda mail: mail.queue.purge, "purged")
    done = Purged(sum(answer.purged for answer in answers))
    _report(done, as_json, f"Purged {done.purged}.")
    _fail_if_missed(missed, "purged")


@queue.command()
@_priority_option
@json_option
@config_option
def pause(priority: str | None, as_json: bool, config: Path | None) -> None:
    """Hold all work in every process. Mail is still accepted."""
    done = call_service(config, lambda mail: mail.queue.pause(priority))
    _report(done, as_json, _pause_line(done))


@queue.command()
@_priority_option
@json_option
@config_option
def resume(priority: str | None, as_json: bool, config: Path | None) -> None:
    """Release what is paused."""
    done = call_service(config, lambda mail: mail.queue.resume(priority))
    _report(done, as_json, _pause_line(done))


@queue.command()
@json_option
@config_option
def process(as_json: bool, config: Path | None) -> None:
    """Reap leases that have run out, and make waiting retries due now."""
    done = call_service(config, lambda mail: mail.queue.process())
    line = f"Reaped {done.reaped}, expired {done.expired}, made {done.made_due} due now."
    _report(done, as_json, line)


@queue.command()
@click.argument("session_id")
@json_option
@config_option
def cancel(session_id: str, as_json: bool, config: Path | None) -> None:
    """Cancel all of a session's work that is still waiting."""
    done = call_service(config, lambda mail: mail.queue.cancel(session_id))
    line = f"Canceled {done.canceled}."
    if done.in_flight:
        line += f" Too late for {done.in_flight} under way; if any is deferred, cancel again."
    elif not done.canceled:
        line += " Nothing is waiting in that session."
    _report(done, as_json, line)


def _selection(ids: tuple[str, ...], every: bool, **filters: str | None) -> dict[str, Any]:
    if not (ids or every or any(filters.values())):
        raise click.UsageError("choose dead letters by their ids, by a filter, or with --all")
    return {"ids": list(ids) or None, "all": every, **filters}


def _call_for_each_id(
    config: Path | None,
    selection: dict[str, Any],
    method: Callable[["MailService"], Callable[..., Awaitable[T]]],
    count: str,
) -> tuple[list[T], list[str]]:
    """Calls `method` once for each id. Returns the answers, and the ids whose `count` was 0."""
    ids = list(dict.fromkeys(selection["ids"] or ()))

    async def acting(mail: "MailService") -> list[T]:
        selections = [selection | {"ids": [id]} for id in ids] or [selection]
        return [await method(mail)(**each) for each in selections]

    answers = call_service(config, acting)
    return answers, [id for id, a in zip(ids, answers, strict=False) if not getattr(a, count)]


def _fail_if_missed(ids: list[str], verb: str) -> None:
    if ids:
        raise click.ClickException(printable(f"no dead letter was {verb} for {', '.join(ids)}"))


def _pause_line(state: Paused) -> str:
    return f"Paused: {', '.join(state.paused)}." if state.paused else "Nothing is paused."


def _report(answer: Any, as_json: bool, line: str) -> None:
    if as_json:
        echo_json(answer)
    else:
        click.echo(line)
