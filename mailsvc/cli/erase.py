"""`mailsvc erase`."""

from pathlib import Path

import click

from mailsvc.cli.output import echo_json, json_option, printable, say
from mailsvc.cli.running import call_service, config_option, require_database, run
from mailsvc.model.text import counted

_SUPPRESSION = {
    "kept": "The address stays on the suppression list; --remove-suppression takes it off.",
    "removed": "The address was taken off the suppression list, and can be mailed again.",
}


@click.command()
@click.argument("address", required=False)
@click.option("--recipient", metavar="ID", help="A recipient's id, in place of an address.")
@click.option("--remove-suppression", is_flag=True, help="Take it off the suppression list too.")
@click.option("--yes", "-y", is_flag=True, help="Don't ask first.")
@json_option
@config_option
def erase(
    address: str | None,
    recipient: str | None,
    remove_suppression: bool,
    yes: bool,
    as_json: bool,
    config: Path | None,
) -> None:
    """Erase all that is held on one address or recipient."""
    if (address is None) == (recipient is None):
        raise click.UsageError("give an ADDRESS or --recipient ID, and not both")
    if not yes:
        place = run(require_database(config)).location
        question = f"Erase all that {place} holds on {address or recipient}? It cannot be undone"
        click.confirm(printable(question), abort=True, err=True)
    done = call_service(
        config,
        lambda mail: mail.erasures.erase(
            address=address, recipient_id=recipient, remove_suppression=remove_suppression
        ),
    )
    if as_json:
        echo_json(done)
        return
    if done.recipients_deleted:
        say(f"Deleted {counted(done.recipients_deleted, 'recipient')}.")
    elif recipient is not None:
        say(f"There is no recipient {recipient}. Anything left under that id is erased.")
    say(f"Emails: {done.emails_deleted} deleted, {done.emails_redacted} redacted.")
    if done.emails_unfinished:
        say(
            f"{done.emails_unfinished} more will be erased once each has ended, while "
            "`mailsvc serve` or `mailsvc worker` runs and the queue is not paused."
        )
    if done.suppression:
        say(_SUPPRESSION[done.suppression])
    for kept in done.addresses_kept:
        say(
            f"{kept} may be someone else's too, so any other mail to it stays. "
            "If it was theirs alone, erase it by address."
        )
