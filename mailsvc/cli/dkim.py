"""`mailsvc dkim`: the signing key of each sender domain, and the DNS record to publish."""

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from mailsvc.cli.output import say
from mailsvc.cli.running import config_option, open_service, require_durable, run
from mailsvc.model.errors import ConflictError

if TYPE_CHECKING:
    from mailsvc.delivery.dkim_keys import DkimRecord

_LONGEST_PEM = 64 * 1024

_replace_option = click.option("--replace", is_flag=True, help="Replace the domain's key.")


@click.group()
def dkim() -> None:
    """Manage the keys that sign mail."""


@dkim.command()
@click.argument("domain")
@click.option("--selector", default="mailsvc", show_default=True, help="The key's name in DNS.")
@_replace_option
@config_option
def new(domain: str, selector: str, replace: bool, config: Path | None) -> None:
    """Make a key for DOMAIN, and print its DNS record."""
    run(_save(config, domain, selector, None, replace))


@dkim.command("import")
@click.argument("domain")
@click.argument("file", type=click.File("rb"))
@click.option("--selector", required=True, help="The name that the key has in DNS.")
@_replace_option
@config_option
def import_(domain: str, file: BinaryIO, selector: str, replace: bool, config: Path | None) -> None:
    """Sign DOMAIN's mail with the RSA key in the PEM FILE (- is standard input)."""
    pem = file.read(_LONGEST_PEM).decode("utf-8-sig", errors="replace")
    if not pem:
        raise click.ClickException("the key file is empty")
    run(_save(config, domain, selector, pem, replace))


@dkim.command("list")
@config_option
def list_(config: Path | None) -> None:
    """Print each key's DNS record."""

    async def read() -> list["DkimRecord"]:
        async with open_service(config) as mail:
            return mail.dkim.list()

    records = run(read())
    for record in records:
        say(f"{record.domain}, since {record.created_at:%Y-%m-%d}")
        _print_record(record)
    if not records:
        say("There are no DKIM keys. `mailsvc dkim new DOMAIN` makes one.")


@dkim.command()
@click.argument("domain")
@config_option
def delete(domain: str, config: Path | None) -> None:
    """Delete DOMAIN's key."""

    async def remove() -> str:
        async with open_service(config) as mail:
            return (await mail.dkim.delete(domain)).id

    say(f"Deleted the key of {run(remove())}.")
    say("Keep its DNS record for a week, so that mail on its way can still be verified.")


async def _save(
    config: Path | None, domain: str, selector: str, pem: str | None, replace: bool
) -> None:
    async with open_service(config, if_missing="create") as mail:
        require_durable(mail)
        before = {record.dns_name: record.dns_value for record in mail.dkim.list()}
        try:
            record = await mail.dkim.create(domain, selector, private_key=pem, replace=replace)
        except ConflictError:
            raise click.ClickException(
                f"{domain} already has a key: `mailsvc dkim list` shows its record, "
                "and --replace with a new --selector replaces it"
            ) from None
    say(f"Mail from {record.domain} is signed from now on. Publish this DNS record:")
    _print_record(record)
    if before.get(record.dns_name, record.dns_value) != record.dns_value:
        say("The old key had the same selector, so signatures fail until DNS has the new record.")


def _print_record(record: "DkimRecord") -> None:
    click.echo(
        f"\n  Name   {record.dns_name}\n  Type   TXT\n  Value  {record.dns_value}\n\n"
        "For a zone file, or a DNS host that takes 255 characters at a time:\n\n"
        f"{record.zone_line}\n"
    )
