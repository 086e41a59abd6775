"""The checks of `mailsvc doctor`: what would keep mail from going. They send no mail."""

import asyncio
import shlex
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from mailsvc.config.boot import unknown_variables
from mailsvc.config.secrets import ADMIN_KEY_FILE, SECRET_KEY_FILE, key_in_file
from mailsvc.delivery import contents
from mailsvc.delivery.mailboxes.errors import MailboxError
from mailsvc.mime.addresses import parse_address
from mailsvc.model.clock import MINUTE
from mailsvc.model.errors import MailError, UnavailableError
from mailsvc.providers.selector import NO_PROVIDER, Route
from mailsvc.queue.queries import job_control
from mailsvc.service.mail_service import MailService
from mailsvc.store.sqlite.backend import WAS_EMPTY
from mailsvc.store.transaction import DamagedError

_OVERDUE_AFTER = 5 * MINUTE
_MOST_BODIES_CHECKED = 500
_MOST_LISTED = 5


@dataclass(frozen=True, slots=True)
class Diagnosis:
    level: Literal["ok", "warn", "fail"]
    topic: str
    text: str
    #: What to change.
    hint: str | None = None


async def diagnose(config: Path | None) -> AsyncIterator[Diagnosis]:
    """Starts a service with no worker, and examines it. What stops the start is reported too."""
    try:
        mail = MailService(config=config, worker=False)
    except MailError as error:
        yield Diagnosis("fail", "config", error.message)
        return
    yield Diagnosis("ok", "config", f"the data folder is {mail.config.data_dir.absolute()}")
    for name, near in unknown_variables(mail.config.environ).items():
        yield Diagnosis("warn", "config", f"{name} is not a setting", near and f"try {near}")
    for diagnosis in _key_files(mail):
        yield diagnosis
    file = _database_file(mail)
    try:
        size = file.stat().st_size if file and file.exists() else None
        async with mail:
            # Reported first, since damage may stop the checks that follow.
            for diagnosis in await _database(mail, size):
                yield diagnosis
            found = [*await _queue(mail), *await _templates(mail), *_missing_references(mail)]
            for diagnosis in (*found, _public_url(mail), _sender(mail), _allowed_recipients(mail)):
                yield diagnosis
            for diagnosis in await _providers(mail):
                yield diagnosis
            mailboxes = (_bounce_mailbox(mail, name) for name in mail.config.bounce_mailboxes)
            for diagnosis in await asyncio.gather(*mailboxes):
                yield diagnosis
    except MailError as error:
        yield Diagnosis("fail", "database", error.message)
    except OSError as error:
        yield Diagnosis("fail", "database", str(error))


def _is_open_to_others(file: Path) -> bool:
    return sys.platform != "win32" and bool(file.stat().st_mode & 0o077)


def _chmod(file: Path) -> str:
    return f"chmod 600 {shlex.quote(str(file))}"


def _key_files(mail: MailService) -> Iterator[Diagnosis]:
    config = mail.config
    for given, name in ((config.secret_key, SECRET_KEY_FILE), (config.admin_key, ADMIN_KEY_FILE)):
        file = config.data_dir / name
        try:
            if given or not file.exists():
                continue
            key_in_file(file)
        except (MailError, OSError) as error:
            yield Diagnosis("fail", "keys", str(error))
            continue
        if _is_open_to_others(file):
            yield Diagnosis("fail", "keys", f"other users have access to {file}", _chmod(file))
        elif sys.platform != "win32":
            yield Diagnosis("ok", "keys", f"only its owner can read {file}")


def _database_file(mail: MailService) -> Path | None:
    file: Path | None = getattr(mail.core.database.backend, "file", None)
    return file


async def _database(mail: MailService, size_before: int | None) -> list[Diagnosis]:
    database, file = mail.core.database, _database_file(mail)
    if not database.backend.durable:
        return [Diagnosis("warn", "database", "it is in memory, so nothing outlives the process")]
    found, place = await _damage(mail), database.backend.location
    try:
        await database.check_writable()
    except UnavailableError as error:
        found.append(
            Diagnosis("fail", "database", f"{place} does not take writes: {error.message}")
        )
    if file and size_before is None:
        hint = "if you expected to find one, check MAILSVC_DATA_DIR and the working folder"
        found.append(
            Diagnosis("warn", "database", f"{file} did not exist, and has been made", hint)
        )
    if size_before == 0:
        found.append(Diagnosis("warn", "database", f"{file} {WAS_EMPTY}"))
    if file and _is_open_to_others(file):
        found.append(
            Diagnosis("warn", "database", f"other users have access to {file}", _chmod(file))
        )
    return found or [Diagnosis("ok", "database", f"{place} is writable and up to date")]


async def _damage(mail: MailService) -> list[Diagnosis]:
    database, found, unreadable = mail.core.database, [], []
    if fault := await database.backend.find_damage():
        text = f"{database.backend.location} is damaged: {fault}"
        hint = (
            "stop mailsvc, then `mailsvc restore` a backup, or salvage it with sqlite3's .recover"
        )
        found.append(Diagnosis("fail", "database", text, hint))
    try:
        for id in await database.read(job_control.emails_of_open_jobs, _MOST_BODIES_CHECKED):
            try:
                await database.read(contents.check_readable, id)
            except DamagedError:
                unreadable.append(id)
    except UnavailableError as error:
        found.append(Diagnosis("fail", "database", error.message))
    if unreadable:
        named = ", ".join(unreadable[:_MOST_LISTED]) + (", …" if unreadable[_MOST_LISTED:] else "")
        text = f"unsent emails whose content is damaged: {len(unreadable)} ({named})"
        found.append(Diagnosis("fail", "database", text, "check the disk, and send them anew"))
    return found


async def _queue(mail: MailService) -> list[Diagnosis]:
    state, found = await mail.queue.state(), []
    queue, long_ago = state.queue, mail.core.clock.now() - _OVERDUE_AFTER
    if state.paused:
        text = f"paused for {', '.join(state.paused)} mail"
        found.append(Diagnosis("warn", "queue", text, "`mailsvc queue resume` releases it"))
    if queue.stuck_count:
        hint = "a worker died or hangs; a running `mailsvc serve` or `mailsvc worker` takes over"
        found.append(Diagnosis("fail", "queue", f"stuck jobs: {queue.stuck_count}", hint))
    stranded = await mail.queue.stranded()
    for group in stranded:
        text = f"{group.count} waiting cannot go: {group.reason}"
        found.append(Diagnosis("fail", "queue", text))
    if queue.total_failed:
        hint = "`mailsvc queue failed` lists them, and `mailsvc queue replay` tries them again"
        found.append(Diagnosis("warn", "queue", f"dead letters: {queue.total_failed}", hint))
    is_overdue = await mail.core.database.read(
        job_control.any_overdue, long_ago, mail.settings.paused
    )
    if is_overdue and not (stranded or queue.total_processing or state.recently_processed):
        hint = "check the providers, and that `mailsvc serve` or `mailsvc worker` is running"
        found.append(Diagnosis("warn", "queue", "mail is overdue, and none is moving", hint))
    text = f"{queue.total_pending} waiting, {queue.total_processing} under way"
    return found or [Diagnosis("ok", "queue", text)]


async def _templates(mail: MailService) -> list[Diagnosis]:
    folder = mail.config.templates_dir
    problems = [Diagnosis("fail", "templates", p) for p in await mail.templates.library.problems()]
    hint = "it is still sent as it stands; mend the template"
    leftovers = await mail.templates.library.leftovers()
    problems += [Diagnosis("warn", "templates", leftover, hint) for leftover in leftovers]
    hint = "delete the saved one, in the console or with DELETE /templates/{name}"
    problems += [
        Diagnosis("warn", "templates", text, hint) for text in mail.templates.hiding_files()
    ]
    text = f"no fault in {folder}" if folder else "no folder of template files is set"
    return problems or [Diagnosis("ok", "templates", text)]


def _missing_references(mail: MailService) -> list[Diagnosis]:
    found = {"topics": mail.topics.problems(), "tenants": mail.tenants.problems()}
    return [Diagnosis("fail", topic, text) for topic, texts in found.items() for text in texts]


def _public_url(mail: MailService) -> Diagnosis:
    url, topic = mail.config.public_url, "public URL"
    hint = "set MAILSVC_PUBLIC_URL to the https address at which recipients reach this service"
    if not url:
        return Diagnosis("warn", topic, "not set, so unsubscribe links are left out", hint)
    if urlsplit(url).scheme != "https":
        # RFC 8058 §3.1
        return Diagnosis("warn", topic, "one-click unsubscribing needs an https address", hint)
    return Diagnosis("ok", topic, url)


def _sender(mail: MailService) -> Diagnosis:
    sender, selector = mail.settings.current.sender, mail.parts.selector
    if not sender:
        text = "there is no default, so each email must name its own"
        return Diagnosis("warn", "sender", text, "set MAILSVC_FROM")
    is_on = any(active.spec.enabled for active in selector.active_providers.values())
    if is_on and not selector.eligible(
        selector.resolve(Route(parse_address(sender, "from").domain))
    ):
        hint = "change MAILSVC_FROM, or a provider's from_domains"
        return Diagnosis("fail", "sender", f"no provider sends for {sender}", hint)
    return Diagnosis("ok", "sender", sender)


def _allowed_recipients(mail: MailService) -> Diagnosis:
    allowed = mail.config.allow_recipients
    if allowed is None:
        return Diagnosis("ok", "recipients", "anyone may be mailed")
    text = f"mail goes only to {', '.join(allowed)}" if allowed else "mail goes to nobody"
    return Diagnosis("warn", "recipients", text, "unset MAILSVC_ALLOW_RECIPIENTS in production")


async def _providers(mail: MailService) -> list[Diagnosis]:
    providers = (await mail.providers.list()).data
    if not providers:
        return [Diagnosis("fail", "providers", NO_PROVIDER)]
    found = await asyncio.gather(*(_provider(mail, provider) for provider in providers))
    if all(provider["health"]["state"] == "off" for provider in providers):
        found.append(Diagnosis("fail", "providers", "every one is switched off"))
    return found


async def _provider(mail: MailService, provider: dict[str, Any]) -> Diagnosis:
    name, health = provider["name"], provider["health"]
    topic = f"provider {name}"
    if health["state"] == "broken":
        return Diagnosis("fail", topic, health["error"])
    if health["state"] == "off":
        return Diagnosis("warn", topic, "switched off, so not checked")
    if not provider["delivers"]:
        return Diagnosis("warn", topic, "it sends nothing: mail given to it is logged and dropped")
    result = await mail.providers.check(name)
    try_it = f"`mailsvc test --provider {name} ADDRESS` sends a real one"
    if result is None:
        return Diagnosis("warn", topic, "its kind cannot be checked without sending mail", try_it)
    if result.fault:
        return Diagnosis("fail", topic, f"failed at {result.stage}: {result.reply}", result.hint)
    if health["error"]:
        text = f"it answers, but its last mail met with: {health['error']}"
        return Diagnosis("warn", topic, text, health["hint"] or try_it)
    return Diagnosis("ok", topic, result.reply)


async def _bounce_mailbox(mail: MailService, name: str) -> Diagnosis:
    topic, mailbox = f"bounce mailbox {name}", await mail.bounce_mailboxes.get(name)
    read_at = mailbox.last_read_at
    last_read = f"last read {read_at:%Y-%m-%d %H:%M} UTC" if read_at else "not read yet"
    try:
        count = await mail.bounce_mailboxes.check(name)
    except MailboxError as error:
        return Diagnosis("fail", topic, f"{error}; {last_read}", error.hint)
    text = f"{mailbox.folder} opens (messages: {count}); {last_read}"
    if mailbox.state == "overdue":
        hint = "check that `mailsvc serve` or `mailsvc worker` is running with this config file"
        return Diagnosis("warn", topic, f"{text}, and no process has tried lately", hint)
    if mailbox.last_error:
        text = f"{text}; the last try met with: {mailbox.last_error}"
        return Diagnosis("warn", topic, text, mailbox.hint)
    skipped = f"; messages that could not be read: {mailbox.skipped}" if mailbox.skipped else ""
    return Diagnosis("ok", topic, text + skipped)
