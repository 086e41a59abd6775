"""`mailsvc doctor`."""

import sqlite3
from contextlib import closing

import click
import pytest

from tests.support import commands
from tests.support.damage import LONG_TEXT, damage
from tests.support.mail import hello
from tests.support.smtp import SmtpServer

command = commands.command


@pytest.fixture
def doctor(command):
    async def doctor(*flags, **settings):
        result = await command("doctor", *flags, **settings)
        return result.exit_code, click.unstyle(result.output)

    return doctor


@pytest.mark.both_databases
async def test_a_sound_service_passes_and_no_mail_is_sent(doctor, smtp):
    status, output = await doctor(public_url="https://mail.example.com")
    assert status == 0
    assert output.endswith("0 failures, 0 warnings.\n")
    assert "ok    provider smtp:" in output
    assert smtp.connections == 1
    assert not any(line.startswith("MAIL") for line in smtp.commands)


async def test_each_provider_says_which_stage_failed(doctor, smtp):
    with SmtpServer() as stopped:
        pass
    with SmtpServer("starttls", ("user", "hunter2-secret")) as strict:
        strict.on("auth", "535 5.7.8 \x1b]0;title\x07Bad login")
        urls = [smtp.url(), stopped.url(), smtp.url(tls=None), strict.url()]
        status, output = await doctor(smtp_url=" ".join(urls))
    assert status == 1
    assert "ok    provider smtp:" in output
    for number, stage in enumerate(("connect", "tls", "auth"), 2):
        report = output.partition(f"fail  provider smtp-{number}: failed at {stage}: ")[2]
        assert report.splitlines()[1].startswith("      hint: ")
    assert "Bad login" in output
    assert "\x1b" not in output
    assert "hunter2" not in output


async def test_warnings_alone_do_not_fail(doctor, start, tmp_path):
    await start(worker=False, paused=True)
    (tmp_path / "log.toml").write_text('[providers.quiet]\nkind = "log"')
    odd = {"from_": None, "allow_recipients": "example.com", "retrys": 3}
    status, output = await doctor("--config", tmp_path / "log.toml", **odd)
    assert status == 0
    for words in (
        "config: MAILSVC_RETRYS is not a setting\n      hint: try MAILSVC_RETRIES",
        "queue: paused",
        "public URL: not set",
        "sender: there is no default",
        "recipients: mail goes only to example.com",
        "provider quiet: it sends nothing",
    ):
        assert f"warn  {words}" in output


async def test_stuck_dead_and_overdue_jobs_are_found(doctor, tmp_path):
    def insert(columns, values):
        with closing(sqlite3.connect(tmp_path / "mailsvc.db")) as db, db:
            db.execute(f"INSERT INTO mailsvc_jobs (payload, {columns}) VALUES ('{{}}', {values})")

    insert("status, completed_at", "'failed', 1")
    insert("created_at", "1")
    status, output = await doctor()
    assert status == 0
    assert "warn  queue: dead letters: 1" in output
    assert "warn  queue: mail is overdue" in output
    insert("status, lease_token, lease_until", "'processing', 1, 1")
    status, output = await doctor()
    assert status == 1
    assert "fail  queue: stuck jobs: 1" in output


async def test_loose_keys_broken_templates_and_an_unserved_sender_fail(doctor, smtp, tmp_path):
    (tmp_path / "admin.key").write_text("k" * 40)
    (tmp_path / "admin.key").chmod(0o644)
    (tmp_path / "t").mkdir()
    (tmp_path / "t/receipt.html").write_text("<p>\n{% if %}")
    (config := tmp_path / "c.toml").write_text(
        '[providers.p]\nkind = "log"\nfrom_domains = ["example.org"]'
    )
    changes = {"admin_key": None, "smtp_url": None, "templates_dir": tmp_path / "t"}
    status, output = await doctor("--config", config, **changes)
    assert status == 1
    assert f"hint: chmod 600 {tmp_path}/admin.key" in output
    assert "receipt" in output.partition("fail  templates:")[2].splitlines()[0]
    assert "fail  sender: no provider sends for Shop" in output


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"retries": "many"}, "config: MAILSVC_RETRIES"),
        ({"database_url": f"sqlite:///{__file__}/x.db"}, "database: cannot open"),
        ({"smtp_url": None}, "providers: no email provider"),
    ],
)
async def test_what_keeps_all_mail_from_going_fails(doctor, changes, words):
    status, output = await doctor(**changes)
    assert status == 1
    assert f"fail  {words}" in output


async def test_overdue_mail_is_found_behind_many_dead_letters(doctor, tmp_path):
    insert = "INSERT INTO mailsvc_jobs (payload, status, created_at) VALUES ('{}', ?, 1)"
    with closing(sqlite3.connect(tmp_path / "mailsvc.db")) as db, db:
        db.executemany(insert, [["failed"]] * 110 + [["pending"]])
    assert "warn  queue: mail is overdue" in (await doctor())[1]


@pytest.mark.both_databases
async def test_mail_whose_provider_was_deleted_fails(doctor, start, smtp):
    mail = await start(worker=False)
    await mail.providers.put("backup", smtp.fields())
    await mail.send(**hello(providers=["backup"]))
    await mail.providers.delete("backup")
    status, output = await doctor()
    assert status == 1
    assert "fail  queue: 1 waiting cannot go: it is limited to providers that are deleted" in output


async def test_a_damaged_page_is_found_with_the_email_that_it_holds(doctor, start, tmp_path):
    mail = await start(worker=False)
    sound, hurt = [(await mail.send(**hello(text=text))).id for text in ("Hi", LONG_TEXT)]
    await mail.stop()
    damage(tmp_path / "mailsvc.db")
    status, output = await doctor()
    assert status == 1
    assert f"fail  database: {tmp_path}/mailsvc.db is damaged" in output
    assert f"content is damaged: 1 ({hurt})" in output
    assert sound not in output
    assert "ok    database" not in output


async def test_a_database_that_takes_no_writes_is_not_called_writable(doctor, tmp_path):
    await doctor()
    with closing(sqlite3.connect(tmp_path / "mailsvc.db")) as db:
        refuse = "BEGIN SELECT RAISE(ABORT, 'sealed'); END"
        db.execute(f"CREATE TRIGGER seal BEFORE INSERT ON mailsvc_blobs {refuse}")
    status, output = await doctor()
    assert status == 1
    assert "does not take writes" in output
    assert "is writable" not in output


async def test_an_empty_database_file_is_a_warning(doctor, tmp_path):
    (tmp_path / "mailsvc.db").write_bytes(b"")
    status, output = await doctor()
    assert status == 0
    assert f"warn  database: {tmp_path}/mailsvc.db had length 0" in output


async def test_what_stops_the_start_fails_in_the_same_words(doctor, tmp_path, monkeypatch):
    await doctor()
    status, output = await doctor(secret_key=None)
    assert (status, f"fail  database: {tmp_path}/secret.key is missing" in output) == (1, True)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    status, output = await doctor()
    assert (status, "mailsvc needs 3.35 or newer" in output) == (1, True)


async def test_a_key_file_that_holds_no_key_fails(doctor, tmp_path):
    (tmp_path / "admin.key").touch(0o600)
    status, output = await doctor(admin_key=None)
    assert status == 1
    assert f"fail  keys: {tmp_path}/admin.key does not hold a key" in output


async def test_what_another_template_language_left_behind_is_a_warning(doctor, tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/promo.html").write_text("Hi *|FNAME|*")
    status, output = await doctor(templates_dir=tmp_path / "t")
    assert status == 0
    assert "warn  templates: template 'promo', html, line 1: *|FNAME|*" in output
