"""`mailsvc doctor`: prints a line for each check."""

import sys
from collections import Counter
from pathlib import Path

import click

from mailsvc.cli.logs import configure_logging
from mailsvc.cli.output import printable, say
from mailsvc.cli.running import config_option, run
from mailsvc.model.text import counted

_COLORS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@config_option
def doctor(config: Path | None) -> None:
    """Check the config, database, queue, templates and providers.

    It sends no mail. The exit status is 1 if a check fails; warnings leave it at 0.
    """
    configure_logging("error")
    levels = run(_examine(config))
    say()
    say(f"{counted(levels['fail'], 'failure')}, {counted(levels['warn'], 'warning')}.")
    sys.exit(1 if levels["fail"] else 0)


async def _examine(config: Path | None) -> Counter[str]:
    from mailsvc.service.doctor import diagnose

    levels: Counter[str] = Counter()
    async for finding in diagnose(config):
        levels[finding.level] += 1
        level = click.style(f"{finding.level:4}", fg=_COLORS[finding.level], bold=True)
        click.echo(f"{level}  {printable(f'{finding.topic}: {finding.text}')}")
        if finding.hint:
            say(f"      hint: {finding.hint}")
    return levels
