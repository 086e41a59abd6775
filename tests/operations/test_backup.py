"""A backup made while mail flows can be put back, keys and all, and starts paused."""

import asyncio
import shutil
import stat
import subprocess

import pytest

from mailsvc.config.boot import load_config
from mailsvc.model.clock import DAY, to_datetime
from mailsvc.model.errors import MailError
from mailsvc.operations.backup.restore import restore
from tests.support.mail import count_rows, drained, hello, send_many, sql
from tests.support.processes import ADMIN_KEY, SECRET_KEY
from tests.support.waiting import at_rest


@pytest.fixture
def elsewhere(dialect, request, tmp_path):
    """The settings of another machine, which has an empty database and no keys."""
    url = request.getfixturevalue("postgres_server").new_database() if dialect != "sqlite" else None
    return {
        "data_dir": tmp_path / "new",
        "database_url": url,
        "secret_key": None,
        "admin_key": None,
    }


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backup"


async def put_back(folder, settings, **options):
    return await asyncio.to_thread(restore, load_config(settings, {}), folder, **options)


def modes(folder):
    return {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir() if file.is_file()}


@pytest.mark.both_databases
async def test_a_restored_copy_has_everything_and_sends_only_when_resumed(
    mail, start, smtp, clock, folder, elsewhere
):
    key = await mail.keys.create(name="shop")
    later = to_datetime(clock.now() + DAY)
    await mail.send(**hello(text="secret", sensitive=True, scheduled_at=later))

    await mail.backups.create(folder)
    assert (await mail.queue.state()).paused == []
    await mail.stop()
    await put_back(folder, elsewhere)

    assert modes(folder) == modes(elsewhere["data_dir"]) == {0o600}
    clock.advance(DAY)
    copy = await start(**elsewhere)
    await at_rest(copy)
    assert ((await copy.queue.state()).paused, smtp.messages) == (["high", "normal", "bulk"], [])
    assert copy.keys.authenticate(key.token).name == "shop"
    assert copy.keys.authenticate(ADMIN_KEY).name == "admin key"
    await copy.queue.resume()
    await copy.send(**hello())
    await drained(copy)
    assert sorted(m.parsed.get_content().strip() for m in smtp.messages) == ["Hi", "secret"]


@pytest.mark.both_databases
async def test_a_backup_under_load_is_whole_and_paused_even_if_put_back_by_hand(
    mail, start, dialect, folder, elsewhere
):
    before = await send_many(mail, 10)
    backing_up = asyncio.ensure_future(mail.backups.create(folder))
    while not backing_up.done():
        await send_many(mail, 2)
    await backing_up

    if dialect == "sqlite":
        shutil.copytree(folder, elsewhere["data_dir"])
    else:
        load = ["psql", "-Xq", elsewhere["database_url"], "-f", folder / "mailsvc.sql"]
        subprocess.run(load, check=True, capture_output=True)
    copy = await start(**elsewhere | {"secret_key": SECRET_KEY}, worker=False)

    assert len((await copy.queue.state()).paused) == 3
    assert {row[0] for row in await sql(copy, "SELECT id FROM mailsvc_emails")} >= set(before)
    assert len({await count_rows(copy, table) for table in ("emails", "contents", "jobs")}) == 1


@pytest.mark.both_databases
async def test_a_database_is_replaced_only_by_force_and_never_while_in_use(
    mail, start, settings, dialect, folder
):
    await mail.backups.create(folder)
    await send_many(mail, 1)
    with pytest.raises(MailError, match="--force"):
        await put_back(folder, settings)
    if dialect != "sqlite":
        with pytest.raises(MailError, match="running"):
            await put_back(folder, settings, force=True)
    await mail.stop()

    done = await put_back(folder, settings, force=True)

    assert await count_rows(await start(), "emails") == 0
    if dialect == "sqlite":
        old = await start(database_url=f"sqlite:///{done.set_aside}/mailsvc.db")
        assert await count_rows(old, "emails") == 1


@pytest.mark.both_databases
async def test_a_backup_that_is_cut_short_is_refused(mail, folder, elsewhere):
    file = folder / (await mail.backups.create(folder)).files[0]
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])

    with pytest.raises(MailError, match=r"cut short|malformed|damaged"):
        await put_back(folder, elsewhere)
    assert not elsewhere["data_dir"].exists()


@pytest.mark.both_databases
async def test_a_backup_without_keys_needs_the_right_one(mail, dialect, folder, elsewhere):
    made = await mail.backups.create(folder, keys=False)
    assert made.files == ["mailsvc.db" if dialect == "sqlite" else "mailsvc.sql"]

    with pytest.raises(MailError, match="holds no keys"):
        await put_back(folder, elsewhere)
    with pytest.raises(MailError, match="different secret key"):
        await put_back(folder, elsewhere | {"secret_key": "x" * 32})
    await put_back(folder, elsewhere | {"secret_key": SECRET_KEY})


async def test_a_backup_overwrites_nothing(mail, folder):
    await mail.backups.create(folder)

    for taken in (folder, folder / "secret.key"):
        with pytest.raises(MailError, match="already exists"):
            await mail.backups.create(taken)
    with pytest.raises(MailError, match="Not a directory"):
        await mail.backups.create(folder / "secret.key" / "below")


@pytest.mark.only_on("postgresql")
async def test_without_postgresqls_programs_it_says_what_to_run(mail, folder, monkeypatch, dialect):
    with monkeypatch.context() as patch, pytest.raises(MailError, match=r"install.*pg_dump"):
        patch.setenv("PATH", str(folder))
        await mail.backups.create(folder)

    assert list(folder.iterdir()) == []


async def test_an_in_memory_database_has_no_backup(start, folder):
    with pytest.raises(MailError, match="in-memory"):
        await (await start(database_url="sqlite:///:memory:")).backups.create(folder)
