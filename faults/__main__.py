"""`python -m faults`: runs the campaign, prints its figures, and fails if a guarantee broke."""

import asyncio
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from faults import report
from faults.campaign import Result, run_campaign
from faults.nodes import CampaignError
from faults.plan import DEFECTS, FAULTS, Plan
from mailsvc.cli.running import run


@click.command(context_settings={"show_default": True})
@click.option("--messages", type=click.IntRange(2), default=10_000, help="Over all databases.")
@click.option("--faults", type=click.IntRange(0), default=32, help="Over all databases.")
@click.option("--seed", default=1)
@click.option(
    "--database", "databases", type=click.Choice(FAULTS), multiple=True, default=[*FAULTS]
)
@click.option(
    "--only", "kinds", type=click.Choice(FAULTS["postgresql"]), multiple=True, help="These faults."
)
@click.option("--defect", type=click.Choice(DEFECTS), help="Break the service: the run must fail.")
@click.option(
    "--upgrade-from",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="In place of faults: start this other checkout, and replace it under load.",
)
@click.option("--keep-logs", is_flag=True, help="Though nothing went wrong.")
def main(
    messages: int,
    faults: int,
    seed: int,
    databases: tuple[str, ...],
    kinds: tuple[str, ...],
    defect: str | None,
    upgrade_from: Path | None,
    keep_logs: bool,
) -> None:
    """Sends mail through real processes while breaking things, and checks that none was lost.

    Exits with 1 if a guarantee was broken, and with 2 if the campaign could not be finished.
    """
    logs = Path(tempfile.mkdtemp(prefix="mailsvc-faults-"))
    results = []
    for number, database in enumerate(databases):
        plan = Plan(
            database=database,
            messages=(messages + number) // len(databases),
            faults=0 if upgrade_from else (faults + number) // len(databases),
            seed=seed,
            kinds=kinds,
            defect=defect,
            upgrade_from=upgrade_from,
        )
        try:
            results.append(run(_campaign(plan, logs / database)))
        except* (CampaignError, asyncio.CancelledError) as errors:
            click.echo(
                f"{str(errors.exceptions[0]) or 'Stopped.'}\nThe logs are in {logs}", err=True
            )
            sys.exit(2)
    click.echo("\n".join([f"Seed {seed}\n", *report.figures(results), ""]))
    if broken := [line for result in results for line in report.violations(result)]:
        click.echo("\n".join([*broken, f"The logs are in {logs}"]))
        sys.exit(1)
    if keep_logs:
        click.echo(f"The logs are in {logs}")
    else:
        shutil.rmtree(logs)
    click.echo("Every guarantee held.")


async def _campaign(plan: Plan, folder: Path) -> Result:
    # SIGTERM cancels the task, so that the processes that it started are still ended.
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    folder.mkdir(exist_ok=True)
    _say(f"{plan.database}: {plan.messages:,} messages, {plan.faults} faults")
    return await run_campaign(plan, folder, _say)


def _say(words: str) -> None:
    # In UTC, as the processes' logs are.
    click.echo(f"{time.strftime('%H:%M:%S', time.gmtime())} {words}", err=True)


if __name__ == "__main__":
    main()
