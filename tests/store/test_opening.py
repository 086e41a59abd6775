"""What the start refuses, or warns of."""

import asyncio
import sqlite3
import stat

import pytest

from mailsvc.model.errors import ConfigError
from mailsvc.store import schema
from tests.support.mail import hello
from tests.support.waiting import reaches

on_sqlite = pytest.mark.only_on("sqlite")


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@on_sqlite
async def test_an_old_sqlite_is_refused_before_anything_is_made(start, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(ConfigError, match=r"has SQLite 3\.34\.1, and mailsvc needs 3\.35"):
        await start(data_dir=tmp_path / "new", database_url=None, secret_key=None)
    assert not (tmp_path / "new").exists()


async def test_a_missing_secret_key_is_named_and_nothing_is_written(start, tmp_path, monkeypatch):
    first = await start(secret_key=None, worker=False)
    id = (await first.send(**hello(sensitive=True))).id
    await first.stop()
    file = tmp_path / "secret.key"
    key = file.read_text()
    file.unlink()
    before = files_in(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "upgrade", lambda _: pytest.fail("it went on to migrate"))
        with pytest.raises(ConfigError, match=f"{file} is missing"):
            await start(secret_key=None, admin_key=None)
    assert files_in(tmp_path) == before

    file.write_text(key)
    await reaches(await start(secret_key=None), id, "sent")


@on_sqlite
async def test_first_starts_agree_on_a_key_in_a_private_folder(start, tmp_path, caplog):
    new = {"data_dir": tmp_path / "new", "database_url": None, "secret_key": None}
    one, other = await asyncio.gather(start(**new), start(**new))
    assert other.core.vault.unseal(one.core.vault.seal(b"x")) == b"x"
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o700
    assert "length 0" not in caplog.text


@on_sqlite
async def test_a_database_file_of_length_0_is_warned_of(start, tmp_path, caplog):
    (tmp_path / "mailsvc.db").write_bytes(b"")
    await start()
    assert "had length 0" in caplog.text
    assert str(tmp_path / "mailsvc.db") in caplog.text
