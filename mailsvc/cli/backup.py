"""`mailsvc backup` and `mailsvc restore`."""

from pathlib import Path

import click

from mailsvc.cli.running import boot_config, config_option, require_database, run

_folder_argument = click.argument("folder", type=click.Path(path_type=Path))


@click.command()
@_folder_argument
@click.option("--no-keys", is_flag=True, help="Leave out the secret key and the admin key.")
@config_option
def backup(folder: Path, no_keys: bool, config: Path | None) -> None:
    """Copy the database and keys into a new FOLDER, while running."""
    from mailsvc.operations.backup.create import back_up

    run(require_database(config))
    made = back_up(boot_config(config), folder, keys=not no_keys)
    click.echo(f"Backed up to {folder}: {', '.join(made.files)} ({made.size / 1e6:.1f} MB).")
    if no_keys:
        click.echo("It can only be restored with the secret key, which it does not hold.")


@click.command()
@_folder_argument
@click.option("--force", is_flag=True, help="Replace the database that is there.")
@config_option
def restore(folder: Path, force: bool, config: Path | None) -> None:
    """Put the backup in FOLDER back. It starts paused."""
    from mailsvc.operations.backup import restore as restoring

    done = restoring.restore(boot_config(config), folder, force=force)
    if done.set_aside:
        click.echo(f"The files that were replaced are in {done.set_aside}.")
    click.echo(
        "Restored, and paused: mail that was queued at the time of the backup may have gone "
        "since.\nLook with `mailsvc queue state`, and release it with `mailsvc queue resume`."
    )
