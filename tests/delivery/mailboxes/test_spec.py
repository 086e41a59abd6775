"""The `[bounce_mailboxes.NAME]` table."""

import pytest

from mailsvc import ConfigError
from mailsvc.config.boot import load_config
from mailsvc.delivery.mailboxes.spec import declared_mailboxes

TABLE = {"host": "imap.example.com", "username": "bounces@example.com", "password": "hunter2"}


def parse(**changes):
    table = {name: value for name, value in (TABLE | changes).items() if value is not None}
    config = load_config({"bounce_mailboxes": {"main": table}}, {"IMAP_SECRET": "hunter3"})
    return declared_mailboxes(config)[0]


def test_the_defaults_follow_from_what_is_given(tmp_path):
    plain = parse()
    assert (plain.tls, plain.port, plain.folder, plain.every) == ("tls", 993, "INBOX", 300_000)
    assert (parse(port=143).tls, parse(tls="starttls").port) == ("starttls", 143)
    (file := tmp_path / "secret").write_text("hunter4\n")
    assert parse(password=None, password_file=str(file)).password == "hunter4"
    assert parse(password=None, password_env="IMAP_SECRET").password == "hunter3"

    client = {"client_id": "id", "client_secret_env": "IMAP_SECRET"}
    app = parse(password=None, oauth2=client | {"tenant": "example.com"})
    assert app.grant.scope == "https://outlook.office365.com/.default"
    assert "hunter" not in repr([plain, app])
    client["refresh_token"] = "token"
    user = parse(password=None, oauth2=client | {"tenant": "example.com"})
    assert "IMAP.AccessAsUser.All" in user.grant.scope
    gmail = parse(password=None, host="IMAP.gmail.com", oauth2=client)
    assert gmail.grant.token_url == "https://oauth2.googleapis.com/token"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"host": None}, "host: this field is required"),
        ({"host": "imaps://me:hunter2@example.com"}, "host: must be a host name"),
        ({"port": 0}, "port: must be from 1"),
        ({"tls": True}, "tls: must be"),
        ({"password": None}, "password: give either it or oauth2"),
        ({"password": "hunter2\r\nA LOGOUT"}, "password: holds a line break"),
        ({"password_env": "IMAP_SECRET"}, "password: give only one of"),
        ({"oauth2": "hunter2"}, "oauth2: must be a table"),
        ({"oauth2": {"client_id": "id"}}, "oauth2.token_url: "),
        ({"every": 300}, "every: must be a duration"),
        ({"every": "2d"}, "every: must be from 1s to 1d"),
        ({"ca_file": "missing.pem"}, "ca_file: there is no such file"),
        ({"user": "me"}, "unknown field 'user'; did you mean username?"),
    ],
)
def test_a_mistake_stops_the_start_and_is_named(changes, words):
    with pytest.raises(ConfigError) as raised:
        parse(**changes)
    assert raised.value.message.startswith(f"bounce_mailboxes.main: {words}")
    assert "hunter2" not in raised.value.message
