"""The `mailsvc` command. Each subcommand is imported only when it is used."""

from importlib import import_module
from typing import Any

import click

from mailsvc.model.errors import MailError

#: Each command's name, and where it is under `mailsvc.cli`.
_COMMANDS = {
    "serve": "serve:serve",
    "worker": "serve:worker",
    "send": "send:send",
    "test": "test_mail:test",
    "doctor": "doctor:doctor",
    "queue": "queue:queue",
    "keys": "keys:keys",
    "dkim": "dkim:dkim",
    "import": "imports:import_",
    "backup": "backup:backup",
    "restore": "backup:restore",
    "erase": "erase:erase",
    "copy-db": "copy_db:copy_db",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"mailsvc.cli.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MailError as error:
            raise click.ClickException(error.message) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mailsvc")
def main() -> None:
    """Self-hosted email and notification delivery."""
