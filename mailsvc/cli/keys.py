"""`mailsvc keys`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from mailsvc.cli.output import echo_json, echo_table, json_option
from mailsvc.cli.running import call_service, config_option
from mailsvc.model.callers import Permission
from mailsvc.model.errors import ConflictError, quoted
from mailsvc.model.paging import Deleted, Page

if TYPE_CHECKING:
    from mailsvc.operations.keys import ApiKey, IssuedKey
    from mailsvc.service.mail_service import MailService


@click.group()
def keys() -> None:
    """List, create, rotate and revoke API keys."""


@keys.command("list")
@json_option
@config_option
def list_keys(as_json: bool, config: Path | None) -> None:
    """List the keys, newest first."""
    found = call_service(config, _every_key)
    if as_json:
        echo_json(Page(data=found))
    elif found:
        headings = ("id", "name", "permission", "rate", "token", "last used", "tenant")
        rows = [
            (k.id, k.name, k.permission, k.rate, f"{k.prefix}...", k.last_used_at, k.tenant)
            for k in found
        ]
        # The last column is shown only if some key has a tenant.
        width = None if any(key.tenant for key in found) else -1
        echo_table(headings[:width], [row[:width] for row in rows])
    else:
        click.echo("There are no API keys. `mailsvc keys create NAME` makes one.")


@keys.command()
@click.argument("name")
@click.option(
    "--permission",
    type=click.Choice([permission.value for permission in Permission]),
    default=Permission.FULL.value,
    show_default="full_access; with --tenant, sending_access",
)
@click.option("--rate", metavar="N/UNIT", help="The most requests allowed, such as 10/s or 600/m.")
@click.option("--tenant", metavar="ID", help="Bind the key to this tenant.")
@json_option
@config_option
def create(
    name: str,
    permission: str,
    rate: str | None,
    tenant: str | None,
    as_json: bool,
    config: Path | None,
) -> None:
    """Make a key, and print its token this once."""
    source = click.get_current_context().get_parameter_source("permission")
    if tenant and source is ParameterSource.DEFAULT:
        permission = Permission.SENDING.value
    key = call_service(
        config,
        lambda mail: mail.keys.create(name=name, permission=permission, rate=rate, tenant=tenant),
        if_missing="create",
    )
    _show_token(key, as_json)


@keys.command()
@click.argument("key")
@click.option("--grace", metavar="DURATION", help="How long the old token still works, such as 1h.")
@json_option
@config_option
def rotate(key: str, grace: str | None, as_json: bool, config: Path | None) -> None:
    """Give KEY, an id or a name, a new token."""

    async def rotating(mail: "MailService") -> "IssuedKey":
        return await mail.keys.rotate(await _id_of(mail, key), grace=grace)

    _show_token(call_service(config, rotating), as_json)


@keys.command()
@click.argument("key")
@json_option
@config_option
def revoke(key: str, as_json: bool, config: Path | None) -> None:
    """Revoke KEY, an id or a name, in every process."""

    async def revoking(mail: "MailService") -> Deleted:
        return await mail.keys.revoke(await _id_of(mail, key))

    deleted = call_service(config, revoking)
    if as_json:
        echo_json(deleted)
    else:
        click.echo(f"Revoked {deleted.id}.")


async def _every_key(mail: "MailService") -> "list[ApiKey]":
    page = await mail.keys.list(limit=100)
    found = list(page.data)
    while page.has_more:
        page = await mail.keys.list(limit=100, after=found[-1].id)
        found += page.data
    return found


async def _id_of(mail: "MailService", id_or_name: str) -> str:
    named = [key.id for key in await _every_key(mail) if id_or_name in (key.id, key.name)]
    if len(named) > 1:
        raise ConflictError(f"{len(named)} keys are named {quoted(id_or_name)}; give an id")
    return named[0] if named else id_or_name


def _show_token(key: "IssuedKey", as_json: bool) -> None:
    if as_json:
        echo_json(key)
        return
    # The token alone goes to standard output, for `KEY=$(mailsvc keys create …)`.
    click.echo(f"The token of key {key.id}, which is not shown again:", err=True)
    click.echo(key.token)
