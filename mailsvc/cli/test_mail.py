"""`mailsvc test`: one test mail, and what the provider said to it."""

import sys
from pathlib import Path

import click

from mailsvc.cli.output import say
from mailsvc.cli.running import config_option, open_service, run


@click.command()
@click.argument("address", required=False)
@click.option("--to", metavar="ADDRESS", help="The same as ADDRESS.")
@click.option("--from", "sender", metavar="ADDRESS", help="[default: $MAILSVC_FROM]")
@click.option("--provider", metavar="NAME", help="[default: the first that is switched on]")
@config_option
def test(
    address: str | None,
    to: str | None,
    sender: str | None,
    provider: str | None,
    config: Path | None,
) -> None:
    """Send a test mail to ADDRESS, and show the provider's reply.

    It makes one attempt, now, and is never retried. The exit status is 0 only if it was sent.
    """
    recipients = [written for written in (address, to) if written]
    if not recipients:
        raise click.UsageError("name an address to send the test mail to")
    sys.exit(0 if run(_test(config, recipients, sender, provider)) else 1)


async def _test(config: Path | None, to: list[str], sender: str | None, name: str | None) -> bool:
    from mailsvc.cli.send_status import MAY_HAVE_ARRIVED
    from mailsvc.model.emails import HANDED_OVER
    from mailsvc.service.session_progress import DROPPED, reported_status

    async with open_service(config, if_missing="create") as mail:
        result = await mail.send_test(to=to, from_=sender, provider=name)
        dropped = result.ok and reported_status(mail, "sent", result.provider) == DROPPED
        email = await mail.emails.get(result.id)
    missed = [each.address for each in email.recipients if each.status not in HANDED_OVER]
    is_sent = result.ok and not (dropped or missed)
    if is_sent:
        say("The provider accepted the test mail.")
    elif any(attempt.outcome == "unconfirmed" for attempt in email.attempts):
        say(f"The test mail was not confirmed. {MAY_HAVE_ARRIVED}")
    elif dropped or len(missed) == len(email.recipients):
        say("The test mail was not sent.")
    else:
        say(f"The provider accepted the test mail, but it was not sent to {', '.join(missed)}.")
    for label in ("provider", "stage", "reply", "hint", "id"):
        if value := getattr(result, label):
            say(f"  {label:9} {value}")
    return is_sent
