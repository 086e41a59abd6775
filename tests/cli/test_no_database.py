"""What each command does where there is no database, as in the wrong folder."""

import sqlite3
from contextlib import closing

import click
import pytest

from mailsvc.cli.main import main
from tests.support import commands
from tests.support.waiting import eventually

command = commands.command

SEND = "send --to ada@example.com --subject Hi --text Hi"
REFUSING = [
    "erase ada@example.com --yes",
    "erase --recipient ada",
    *("queue state", "queue failed", "queue replay --all", "queue purge --all"),
    *("queue pause", "queue resume", "queue process", "queue cancel import"),
    *("keys list", "keys rotate shop", "keys revoke shop"),
    *("dkim list", "dkim delete example.com"),
    "backup copy",
]
CREATING = ["keys create shop", "dkim new example.com", SEND, "test ada@example.com"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def nowhere(dialect, request, folder):
    """Settings that name no database that has been set up, and no keys."""
    is_sqlite = dialect == "sqlite"
    url = None if is_sqlite else request.getfixturevalue("postgres_server").new_database()
    return {"database_url": url, "data_dir": None, "secret_key": None, "admin_key": None}


def place_of(nowhere, folder):
    url = nowhere["database_url"]
    return url.rpartition("/")[2] if url else str(folder / "data/mailsvc.db")


def test_every_command_is_accounted_for():
    def paths(command, *path):
        if not isinstance(command, click.Group):
            return [" ".join(path)]
        names = command.list_commands(None)
        return [p for name in names for p in paths(command.get_command(None, name), *path, name)]

    tested_apart = ["serve", "worker", "doctor", "restore", "copy-db", "dkim import"]
    tested_apart += ["import recipients", "import suppressions"]
    lines = [*REFUSING, *CREATING, *tested_apart]
    assert [p for p in paths(main) if not any(line.startswith(p) for line in lines)] == []


@pytest.mark.both_databases
async def test_a_command_on_stored_data_refuses_names_the_place_and_leaves_nothing(
    command, nowhere, folder
):
    # Had one made the tables, the next would not refuse.
    for line in [*REFUSING, REFUSING[0]]:
        result = await command(*line.split(), **nowhere)
        assert (line, result.exit_code, result.stdout) == (line, 1, "")
        assert result.stderr.startswith("Error: there is no database at ")
        assert place_of(nowhere, folder) in result.stderr
        assert list(folder.iterdir()) == []


@pytest.mark.parametrize("table", [None, "orders"], ids=["empty", "another program's"])
async def test_a_file_without_our_tables_is_no_database_and_is_left_as_it_was(
    command, nowhere, folder, table
):
    with closing(sqlite3.connect(file := folder / "a #1.db")) as other:
        if table:
            other.execute(f"CREATE TABLE {table} (id)")
    before = file.read_bytes()

    result = await command("queue", "pause", **nowhere | {"database_url": f"sqlite:///{file}"})

    assert (result.exit_code, f"no database at {file};" in result.stderr) == (1, True)
    assert (list(folder.iterdir()), file.read_bytes()) == ([file], before)


@pytest.mark.both_databases
@pytest.mark.parametrize("line", CREATING)
async def test_a_command_that_adds_something_makes_the_database_and_says_so_once(
    command, nowhere, folder, line
):
    first = await command(*line.split(), **nowhere)
    second = await command("keys", "create", "other", **nowhere)

    assert (first.exit_code, second.exit_code) == (0, 0)
    assert first.stderr.startswith("Made a new database at ")
    assert place_of(nowhere, folder) in first.stderr
    assert "database" not in first.stdout + second.output


async def test_a_worker_logs_the_database_that_it_made(launch, tmp_path):
    worker = await launch("worker", database_url=None, data_dir=tmp_path / "new")

    await eventually(lambda: "worker started" in worker.output)
    [line] = [line for line in worker.output.splitlines() if "made a new database" in line]
    assert str(tmp_path / "new/mailsvc.db") in line


@pytest.mark.both_databases
async def test_a_dry_run_leaves_no_database(command, nowhere, folder, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("email,url\nada@example.com,https://example.com\n")

    for flags in (SEND.split(), ["send", "--rows", rows, "--template", "verify_email"]):
        result = await command(*flags, "--dry-run", **nowhere)
        assert (result.exit_code, "There is no database at" in result.stderr) == (0, True)

    assert list(folder.iterdir()) == []
    assert (await command("queue", "state", **nowhere)).exit_code == 1


@pytest.mark.parametrize("line", ["queue pause", "erase a@example.com -y", *CREATING[:2]])
async def test_a_change_that_would_end_with_the_command_is_refused(command, line):
    result = await command(*line.split(), database_url="sqlite://")

    assert (result.exit_code, result.stdout, "in memory" in result.stderr) == (1, "", True)


async def test_a_copy_has_no_source_to_make(command, nowhere, folder):
    result = await command("copy-db", "--unseal", **nowhere)

    assert (result.exit_code, place_of(nowhere, folder) in result.stderr) == (1, True)
    assert list(folder.iterdir()) == []
