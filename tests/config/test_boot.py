"""Boot configuration."""

from pathlib import Path

import pytest

from mailsvc import MailService
from mailsvc.config.boot import load_config
from mailsvc.config.settings import NAMES
from mailsvc.model.errors import ConfigError

SECRET = "hunter2-" * 5


@pytest.fixture
def file(tmp_path):
    def file(text, encoding="utf-8", name="mailsvc.toml"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return file


def test_arguments_beat_the_environment_which_beats_the_file(file):
    toml = file("lease_seconds = 1\nmax_idle_seconds = 1\nshutdown_seconds = 1\nretries = 1")
    environ = {"MAILSVC_LEASE_SECONDS": "2", "MAILSVC_MAX_IDLE_SECONDS": "2"}
    environ |= {"MAILSVC_SHUTDOWN_SECONDS": " ", "MAILSVC_CONFIG": str(toml)}
    config = load_config({"lease_seconds": 3, "max_idle_seconds": None}, environ)
    assert (config.lease_seconds, config.max_idle_seconds, config.shutdown_seconds) == (3, 2, 1)
    assert (config.data_dir, config.live["retries"].source) == (Path("data"), "file")


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("allow_recipients", "a.test, b@c.test;d.test", ("a.test", "b@c.test", "d.test")),
        ("allow_recipients", "ALL", None),
        ("smtp_url", "smtp://u:a,b@one  smtp://two", ("smtp://u:a,b@one", "smtp://two")),
        ("smtp_listen", "[::1]:2525", ("::1", 2525)),
        ("smtp_listen", "Off", None),
        ("smtp_require_tls", " No ", False),
        ("public_url", "https://example.com/mail/", "https://example.com/mail"),
        ("log_level", "DEBUG", "debug"),
    ],
)
def test_variables_are_read_as_people_write_them(name, written, value):
    assert getattr(load_config({}, {f"MAILSVC_{name.upper()}": written}), name) == value


@pytest.mark.parametrize("name", NAMES)
def test_every_setting_refuses_a_wrong_type_by_name(name, file):
    with pytest.raises(ConfigError, match=f"^{name} in .*mailsvc.toml: "):
        MailService(config=file(f"{name} = 1979-05-27"), environ={}, secret_key=None)


@pytest.mark.parametrize(
    "setting",
    [
        "LEASE_SECONDS=0",
        "MAX_IDLE_SECONDS=nan",
        "RETRIES=-1",
        "QUEUE_DELIVERY=maybe",
        "FROM=shop@",
        "TIMEZONE=Mars/Olympus",
        "KEEP_EMAILS=90",
        "ALLOW_RECIPIENTS=a@",
        "SMTP_LISTEN=host:70000",
        "WEBHOOK_ALLOW=10.0.0.0/33",
        "LOG_FORMAT=xml",
        "DATA_DIR=~no-such-user/data",
        "ADMIN_KEY=hunter2",
        "SECRET_KEY_FILE=/no/such/file",
        "PUBLIC_URL=ftp://user:hunter2@example.com",
        "DATABASE_URL=mysql://user:hunter2@127.0.0.1/db",
        "SMTP_URL=user:hunter2@127.0.0.1",
        "SMTP_URL=smtp://user:hunter2/x@127.0.0.1?rate=fast",
        "SMTP_URL=smtp://user:hunter2 x@127.0.0.1",
    ],
)
def test_a_bad_variable_is_named_on_one_line_with_no_secret(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, value = f"MAILSVC_{setting}".split("=", 1)
    with pytest.raises(ConfigError, match=name) as refusal:
        MailService(environ={name: value})
    assert "hunter2" not in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("retrys = 3", "unknown key in .* 'retrys'; did you mean retries"),
        (f"\nadmin_key = {SECRET}", "not valid TOML.*line 2"),
        (f'admin_key = "{SECRET}"\nadmin_key_file = "x"', "not both"),
        ('[[providers]]\nkind = "log"', r"as \[providers.NAME\]"),
    ],
)
def test_a_bad_file_stops_the_start(file, text, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        load_config({}, {}, file(text))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_windows_saves_it(file, encoding):
    config = load_config({}, {}, file('brand_name = "Café"\r\n', encoding))
    assert config.live["brand_name"].value == "Café"


def test_a_file_in_another_encoding_is_refused(file):
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load_config({}, {}, file('brand_name = "Café"', "cp1252"))


def test_an_unknown_variable_only_warns_and_hides_its_value(caplog):
    load_config({}, {"MAILSVC_PORT": "tcp://x", "MAILSVC_ADMINKEY": SECRET, "OTHER": "1"})
    assert caplog.messages == [
        "unknown variable ignored name=MAILSVC_PORT",
        "unknown variable ignored name=MAILSVC_ADMINKEY did_you_mean=MAILSVC_ADMIN_KEY",
    ]


@pytest.mark.parametrize("name", ["admin_key", "secret_key", "database_url", "smtp_url"])
def test_a_secret_can_come_from_a_file_and_is_never_shown(file, name):
    environ = {f"MAILSVC_{name.upper()}_FILE": str(file(f"{SECRET}\r\n", name="secret"))}
    config = load_config({}, environ, file(f'{name} = "{"x" * 40}"'))
    assert getattr(config, name) in (SECRET, (SECRET,))
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize("quote", ['"', "'"])
@pytest.mark.parametrize(
    "setting",
    [
        "FROM=Shop <shop@example.com>",
        "FROM=shop@example.com",
        "FROM=",
        "RETRIES=5",
        "QUEUE_DELIVERY=true",
        "TIMEZONE=Europe/Paris",
        "BRAND_COLOR=#112233",
        "KEEP_EMAILS=90d",
        "LOG_LEVEL=info",
        "SMTP_LISTEN=127.0.0.1:2525",
        "PUBLIC_URL=https://example.com",
        "ALLOW_RECIPIENTS=example.com",
        "DATABASE_URL=postgresql://user:hunter2@127.0.0.1/db",
        "SMTP_URL=smtp://user:hunter2@127.0.0.1",
        "SECRET_KEY_FILE=key",
        "CONFIG=mailsvc.toml",
    ],
)
def test_a_variable_that_fails_in_quotes_is_told_so(setting, quote, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, value = f"MAILSVC_{setting}".split("=", 1)
    with pytest.raises(ConfigError, match=f"^{name} has quotes round its value") as refusal:
        MailService(environ={name: f"{quote}{value}{quote}"})
    assert "hunter2" not in str(refusal.value)


def test_a_variable_that_works_in_quotes_keeps_them_and_gets_a_warning(caplog):
    environ = {"MAILSVC_SECRET_KEY": f'"{SECRET}"', "MAILSVC_BRAND_NAME": "'Shop'"}
    config = load_config({}, environ | {"MAILSVC_FROM": '"Shop" <shop@example.com>'})
    assert (config.secret_key, config.live["brand_name"].value) == (f'"{SECRET}"', "'Shop'")
    assert [message.partition(" has quotes")[0] for message in caplog.messages] == list(environ)
    assert "hunter2" not in caplog.text


def test_quotes_do_not_matter_in_a_variable_that_an_argument_overrides():
    config = load_config({"smtp_url": "smtp://one"}, {"MAILSVC_SMTP_URL": '"smtp://two"'})
    assert config.smtp_url == ("smtp://one",)
