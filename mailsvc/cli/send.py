"""`mailsvc send`: turns flags into a send request, for one email or for each row of a file."""

import codecs
import sys
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from mailsvc.cli.output import say
from mailsvc.cli.running import check_encoding, config_option, run
from mailsvc.model import limits
from mailsvc.model.errors import InvalidRequestError, quoted
from mailsvc.model.parsing import convert, decode_json
from mailsvc.model.requests import SendRequest
from mailsvc.model.times import parse_duration

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_AS_GIVEN = (
    *("from", "to", "cc", "bcc", "reply_to", "subject", "priority", "session_id"),
    *("providers", "scheduled_at", "expires_in", "sensitive", "tenant"),
)
_INTERRUPTED = 130


@click.command()
@click.option("--to", multiple=True, metavar="ADDRESS", help="Repeat it for several.")
@click.option("--cc", multiple=True, metavar="ADDRESS")
@click.option("--bcc", multiple=True, metavar="ADDRESS")
@click.option("--from", metavar="ADDRESS", help="[default: $MAILSVC_FROM]")
@click.option("--reply-to", multiple=True, metavar="ADDRESS")
@click.option("--subject")
@click.option("--text", help="With no body or template, the text is read from a pipe.")
@click.option("--html")
@click.option("--text-file", type=click.File("rb"), metavar="FILE", help="- is standard input.")
@click.option("--html-file", type=click.File("rb"), metavar="FILE", help="- is standard input.")
@click.option("--attach", multiple=True, type=_FILE, help="A file to attach.")
@click.option("--inline", multiple=True, type=_FILE, help="An image that HTML names as cid:NAME.")
@click.option("--header", multiple=True, metavar="'NAME: VALUE'")
@click.option("--tag", multiple=True, metavar="NAME[=VALUE]")
@click.option("--template", metavar="NAME")
@click.option("--var", multiple=True, metavar="NAME=TEXT", help="A template variable.")
@click.option("--variables", metavar="JSON", help="Template variables, as a JSON object.")
@click.option("--locale", help="The template's locale, such as es-MX.")
@click.option("--timezone", help="The template's time zone, such as Europe/Berlin.")
@click.option("--tenant", metavar="ID", help="Use this tenant's brand, sender and providers.")
@click.option("--priority", type=click.Choice(["high", "normal", "bulk"]))
@click.option("--provider", "providers", multiple=True, metavar="NAME", help="Use only this one.")
@click.option("--scheduled-at", metavar="TIME", help="An RFC 3339 time. Implies --queue-only.")
@click.option("--expires-in", metavar="DURATION", help="Give up after this long, such as 15m.")
@click.option("--sensitive", is_flag=True, default=None, help="Never show the content; erase it.")
@click.option("--session-id", metavar="LABEL", help="With --rows, a session mails each once.")
@click.option("--idempotency-key", metavar="KEY", help="For one email: a repeat sends nothing.")
@click.option("--rows", type=_FILE, help="CSV or JSON Lines: send the template to each row.")
@click.option("--to-column", metavar="NAME", help="The column of addresses. [default: email]")
@click.option("--encoding", default="utf-8", show_default=True, help="Of files with no BOM.")
@click.option("--dry-run", is_flag=True, help="Check everything, and store and send nothing.")
@click.option("--queue-only", is_flag=True, help="Store the mail, and leave it to a worker.")
@click.option(
    "--wait",
    default="90s",
    show_default=True,
    metavar="DURATION",
    help="Stop waiting after this long with no progress.",
)
@config_option
def send(config: Path | None, dry_run: bool, wait: str, **flags: Any) -> None:
    """Send one email, or a template to each row of a file.

    It delivers the mail itself, so no server need be running.

    \b
    Exit status:
      0  sent (with --queue-only: stored)
      1  refused, or failed for someone
      3  stored, but not sent yet
      4  withheld from someone: suppressed, canceled, or only logged
    """
    from mailsvc.cli.send_one import check_one, send_one

    _check_flags(flags, dry_run)
    request = _request(flags)
    queue_only = bool(flags["queue_only"] or request.scheduled_at)
    wait_seconds = parse_duration(wait, "--wait") / 1000
    if flags["rows"]:
        from mailsvc.cli.rows import read_rows
        from mailsvc.cli.send_rows import RUN_AGAIN, send_rows

        note = partial(say, err=True)
        rows = read_rows(
            flags["rows"], column=flags["to_column"], encoding=flags["encoding"], note=note
        )
        work = send_rows(
            config, request, rows, dry_run=dry_run, queue_only=queue_only, wait_seconds=wait_seconds
        )
        advice = RUN_AGAIN
    else:
        key = flags["idempotency_key"]
        work = (
            check_one(config, request)
            if dry_run
            else send_one(config, request, key, queue_only=queue_only, wait_seconds=wait_seconds)
        )
        advice = "The email may be stored or sent: `mailsvc queue state` shows what is waiting."
    try:
        sys.exit(run(work))
    except KeyboardInterrupt:
        say(f"Interrupted. {advice}", err=True)
        sys.exit(_INTERRUPTED)


def _check_flags(flags: dict[str, Any], dry_run: bool) -> None:
    given = {f"--{k.replace('_', '-')}" for k, v in flags.items() if v not in (None, ())}
    needs = dict.fromkeys(("--var", "--variables", "--locale", "--timezone"), "--template")
    needs |= {"--rows": "--template", "--to-column": "--rows"}
    for flag, needed in needs.items():
        if flag in given and needed not in given:
            raise click.UsageError(f"{flag} needs {needed}")
    bodies = ("--text", "--text-file", "--html", "--html-file")
    clashes = [bodies[:2], bodies[2:], *(("--template", body) for body in bodies)]
    clashes += [("--rows", flag) for flag in ("--to", "--cc", "--bcc", "--idempotency-key")]
    for first, second in clashes:
        if first in given and second in given:
            raise click.UsageError(f"give {first} or {second}, not both")
    if not given & {"--to", "--cc", "--bcc", "--rows"}:
        raise click.UsageError("name a recipient with --to, or a file of them with --rows")
    if "--rows" in given and not (dry_run or "--session-id" in given):
        raise click.UsageError(
            "--rows needs --session-id, a name for this mailing such as spring-sale: "
            "it is how a second run knows who has been mailed"
        )
    if "--template" in given and "{{" in (flags["subject"] or ""):
        raise click.UsageError("--subject is sent as written; put variables in the template's own")
    check_encoding(flags["encoding"])


def _request(flags: dict[str, Any]) -> SendRequest:
    fields = {name: flags[name] for name in _AS_GIVEN if flags[name] != ()}
    for body in ("text", "html"):
        file = flags[f"{body}_file"]
        fields[body] = _read_body(file, flags["encoding"]) if file else flags[body]
    if flags["template"]:
        fields["template"] = {
            "id": flags["template"],
            "variables": _variables(flags["variables"]) | _pairs(flags["var"], "=", "--var"),
            "locale": flags["locale"],
            "timezone": flags["timezone"],
        }
    elif fields["text"] is None and fields["html"] is None and not sys.stdin.isatty():
        fields["text"] = _read_body(sys.stdin.buffer, flags["encoding"]) or None
    fields["headers"] = {k: v.strip() for k, v in _pairs(flags["header"], ":", "--header").items()}
    tags = (tag.partition("=") for tag in flags["tag"])
    fields["tags"] = [{"name": name, "value": value} for name, _, value in tags]
    fields["attachments"] = _attachments(flags["attach"], flags["inline"])
    return convert(fields, SendRequest)


def _pairs(written: tuple[str, ...], sign: str, flag: str) -> dict[str, str]:
    pairs = {}
    for entry in written:
        name, found, value = entry.partition(sign)
        if not (found and name.strip()):
            raise click.UsageError(f"{flag}: write it as NAME{sign}VALUE")
        if name.strip() in pairs:
            raise click.UsageError(f"{flag}: {quoted(name)} is given twice")
        pairs[name.strip()] = value
    return pairs


def _variables(written: str | None) -> dict[str, Any]:
    try:
        variables = decode_json(written or "{}")
    except InvalidRequestError:
        variables = None
    if not isinstance(variables, dict):
        raise click.UsageError("--variables: write a JSON object, such as '{\"order\": 7}'")
    return variables


def _read_body(file: BinaryIO, encoding: str) -> str:
    """A byte order mark overrides `encoding`."""
    import webencodings

    data = file.read(limits.REQUEST_BYTES + 1)
    name = getattr(file, "name", "<stdin>")
    if len(data) > limits.REQUEST_BYTES:
        raise _too_large(name)
    stated = webencodings.Encoding(encoding, codecs.lookup(encoding))
    try:
        return cast(str, webencodings.decode(data, stated, errors="strict")[0])
    except UnicodeError:
        raise InvalidRequestError(
            f"{name} is not {encoding} text; name its encoding, such as --encoding windows-1252"
        ) from None


def _attachments(attached: tuple[Path, ...], inline: tuple[Path, ...]) -> list[dict[str, Any]]:
    files, room = [], limits.REQUEST_BYTES
    for path, content_id in [*((p, None) for p in attached), *((p, p.name) for p in inline)]:
        try:
            with path.open("rb") as file:
                content = file.read(room + 1)
        except OSError as error:
            raise InvalidRequestError(f"cannot read {path}: {error.strerror}") from None
        if (room := room - len(content)) < 0:
            raise _too_large(path)
        files.append({"filename": path.name, "content": content, "content_id": content_id})
    return files


def _too_large(name: object) -> InvalidRequestError:
    return InvalidRequestError(f"{name} takes the email over {limits.REQUEST_BYTES >> 20} MB")
