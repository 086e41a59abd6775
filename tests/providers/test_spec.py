"""Checking, changing and showing a provider's fields."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.rates import Rate
from mailsvc.providers.smtp.url import fields_from_url
from mailsvc.providers.spec import (
    merge_fields,
    parse_boot_spec,
    parse_spec,
    public_fields,
    with_secret,
)
from tests.support.smtp import authority

SECRET = "hunter2-Qz"
HOST = {"host": "mail.example.com"}
FIELDS = {**HOST, "username": "mailer", "password": SECRET}
CLIENT = {"token_url": "https://id.example.com/token", "client_id": "c", "client_secret": SECRET}
OAUTH = {**HOST, "username": "mailer", "oauth2": CLIENT}


def changed(fields, changes, *, replace=False):
    return parse_spec("main", merge_fields(parse_spec("main", fields), changes, replace=replace))


def test_defaults_are_filled_in_and_secrets_are_only_named():
    spec = parse_spec("main", FIELDS | {"rate": "30/m", "from_domains": ["Straße.Example.com"]})
    assert public_fields(spec) == {
        "kind": "smtp",
        "host": "mail.example.com",
        "port": 587,
        "tls": "starttls",
        "username": "mailer",
        "oauth2": None,
        "timeout": "1m",
        "ca_file": None,
        "tls_name": None,
        "auth": "auto",
        "ehlo": None,
        "pipelining": True,
        "connections": 8,
        "rate": "30/m",
        "order": 0,
        "enabled": True,
        "from_domains": ["xn--strae-oqa.example.com"],
        "max_recipients": None,
        "max_bytes": None,
        "dkim": True,
        "secrets_set": ["password"],
    }
    assert (spec.rate, spec.settings["timeout"]) == (Rate(30, 60_000), 60)
    assert SECRET not in repr(spec)


@pytest.mark.parametrize("fields", [HOST, FIELDS, OAUTH, {"kind": "log"}])
def test_what_is_stored_or_read_gives_the_same_provider_again(fields):
    spec = parse_spec("main", fields)
    assert parse_spec("main", json.loads(json.dumps(spec.written))) == spec
    assert changed(fields, public_fields(spec), replace=True).settings == spec.settings
    assert changed(fields, public_fields(spec)).settings == spec.settings


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        *(({"host": host}, "host") for host in (None, 7, "a b", "a:25", f"smtp://u:{SECRET}@a")),
        *(({"port": port}, "port") for port in (0, 65536, "587", True, 1.5)),
        *(({"rate": rate}, "rate") for rate in ("fast", "0/s", "30/week", 30, [])),
        *(({"timeout": timeout}, "timeout") for timeout in (60, "soon", "0s", "2h")),
        *(({"password": word}, "password") for word in (None, [SECRET], f"{SECRET}\0", "\ud83d")),
        *(({"ca_file": path}, "ca_file") for path in ("/no/such.pem", "/", __file__, "x" * 9000)),
        ({"kind": ["smtp"]}, "kind"),
        ({"tls": "ssl"}, "tls"),
        ({"username": None}, "username"),
        ({"username": "a\r\nb"}, "username"),
        ({"auth": "ntlm"}, "auth"),
        ({"tls_name": "https://relay.example.com"}, "tls_name"),
        ({"tls_name": "relay.example.com", "tls": "none"}, "tls_name"),
        ({"ehlo": "a\r\nQUIT"}, "ehlo"),
        ({"pipelining": "no"}, "pipelining"),
        ({"connections": 0}, "connections"),
        ({"order": "first"}, "order"),
        ({"enabled": 1}, "enabled"),
        ({"from_domains": "example.com"}, "from_domains"),
        ({"from_domains": ["a@example.com"]}, "from_domains"),
        ({"pasword": SECRET}, "pasword"),
        ({"password_file": "secret.txt"}, "password_file"),
        ({"oauth2": SECRET}, "oauth2"),
        ({"oauth2": CLIENT}, "password"),
        ({"oauth2": CLIENT | {"secret": SECRET}}, "oauth2.secret"),
        ({"oauth2": CLIENT | {"tenant": "contoso.com"}}, "oauth2.tenant"),
        ({"oauth2": CLIENT | {"token_url": None, "tenant": "a/../b"}}, "oauth2.tenant"),
        ({"oauth2": CLIENT | {"token_url": None}}, "oauth2.token_url"),
        ({"oauth2": CLIENT | {"token_url": "http://id.example.com/"}}, "oauth2.token_url"),
        ({"oauth2": CLIENT | {"token_url": f"https://a:{SECRET}@b/"}}, "oauth2.token_url"),
        ({"oauth2": CLIENT | {"client_id": None}}, "oauth2.client_id"),
        ({"oauth2": CLIENT | {"client_secret": None}}, "oauth2.client_secret"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_is_refused_by_name_without_the_secret(changes, named):
    with pytest.raises(InvalidRequestError) as refusal:
        parse_spec("main", FIELDS | changes)
    assert refusal.value.message.startswith(f"{named}: ")
    assert SECRET not in refusal.value.message


@pytest.mark.parametrize("name", ["", "a b", "a,b", "../a", "a\n", "a" * 65])
def test_a_bad_name_is_refused(name):
    with pytest.raises(InvalidRequestError, match=r"^name: "):
        parse_spec(name, HOST)


NAMES = st.sampled_from([*public_fields(parse_spec("main", HOST)), *CLIENT, "password", "tenant"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("a1.:/@[ \n\0é", max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_patch_is_refused_or_keeps_the_secret_where_it_was(changes):
    try:
        after = changed(FIELDS, changes).settings
    except InvalidRequestError as refusal:
        assert SECRET not in refusal.message
        assert "plug-in failed" not in refusal.message
    else:
        assert after["password"] != SECRET or (after["host"], after["port"]) == (HOST["host"], 587)


def test_a_patch_keeps_the_rest_and_a_put_keeps_only_secrets():
    before = FIELDS | {"rate": "1/s"}
    patched = changed(before, {"order": 2, "port": 587, "host": "MAIL.example.com"})
    put = changed(before, {**HOST, "username": "other"}, replace=True)
    assert (patched.order, patched.rate, patched.settings["password"]) == (2, Rate(1, 1000), SECRET)
    assert (put.rate, put.settings["password"]) == (None, SECRET)


def test_null_clears_a_secret_or_a_whole_object():
    assert public_fields(changed(FIELDS, {"username": None, "password": None}))["secrets_set"] == []
    switched = changed(OAUTH, {"oauth2": None, "password": "new"})
    assert public_fields(switched)["secrets_set"] == ["password"]


def test_secrets_that_have_no_place_any_more_are_dropped():
    assert SECRET not in str(changed(OAUTH, HOST, replace=True).written)
    assert changed(FIELDS, {"kind": "log"}).written == {"kind": "log"}


def test_a_patch_reaches_into_oauth2():
    patched = changed(OAUTH, {"oauth2": {"scope": "mail"}})
    assert patched.written["oauth2"] == CLIENT | {"scope": "mail"}


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("name", ["host", "port", "tls", "kind", "ca_file"])
def test_a_stored_password_is_never_sent_to_a_changed_host(name, replace):
    moves = {"host": "other.example.com", "port": 2525, "tls": "none", "kind": "mailgun"}
    changes = {**HOST, "username": "mailer", name: moves.get(name) or authority()[1]}
    with pytest.raises(InvalidRequestError, match=rf"^password: must be given again.* {name} "):
        changed(FIELDS, changes, replace=replace)
    given_again = changed(FIELDS, changes | {"password": "new"}, replace=replace)
    assert given_again.settings["password"] == "new"


@pytest.mark.parametrize(
    "changes",
    [
        {"host": "other.example.com", "oauth2": {"client_secret": "new"}},
        {"oauth2": {"token_url": "https://other.example.com/", "client_secret": "new"}},
        {"oauth2": {"token_url": None, "tenant": "contoso.com", "client_secret": "new"}},
    ],
)
def test_every_stored_secret_must_be_given_again(changes):
    with pytest.raises(InvalidRequestError, match=r"^oauth2.refresh_token: must be given again"):
        changed(OAUTH | {"oauth2": CLIENT | {"refresh_token": "r"}}, changes)


def test_a_rotated_secret_changes_a_copy():
    spec = parse_spec("main", OAUTH)
    rotated = with_secret(spec, "oauth2.refresh_token", "next")
    assert rotated == parse_spec("main", OAUTH | {"oauth2": CLIENT | {"refresh_token": "next"}})
    assert spec == parse_spec("main", OAUTH) != rotated
    with pytest.raises(InvalidRequestError, match=r"^host: not a secret"):
        with_secret(spec, "host", "other.example.com")


def test_boot_secrets_come_from_the_environment_or_a_file(tmp_path):
    (tmp_path / "token").write_text("from a file\n")
    oauth2 = {"tenant": "contoso.com", "client_id": "c", "client_secret_env": "CLIENT_SECRET"}
    table = OAUTH | {"oauth2": oauth2 | {"refresh_token_file": str(tmp_path / "token")}}
    read = parse_boot_spec("main", table, {"CLIENT_SECRET": SECRET}).settings
    assert (read["oauth2.client_secret"], read["oauth2.refresh_token"]) == (SECRET, "from a file")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"password_env": "SMTP_PASSWORD"}, "password_env: .* SMTP_PASSWORD is not set"),
        ({"password_env": SECRET}, "password_env: .* is not set"),
        ({"password_file": SECRET}, "password_file: .* No such file"),
        ({"password_env": "A", "password": SECRET}, "password: give only one"),
        ({"host_env": "A"}, "host_env: unknown field"),
    ],
)
def test_a_boot_secret_that_cannot_be_had_is_named(source, message):
    with pytest.raises(InvalidRequestError, match=f"^{message}") as refusal:
        parse_boot_spec("main", {**HOST, "username": "mailer", **source}, {"A": "a"})
    assert SECRET not in refusal.value.message


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("smtp://mail.example.com", {"port": 587, "tls": "starttls", "username": None}),
        ("smtps://mail.example.com/", {"port": 465, "tls": "tls"}),
        ("smtp://mail_relay?tls=none", {"host": "mail_relay", "port": 25, "tls": "none"}),
        ("smtp://[::1]:2525", {"host": "::1", "port": 2525}),
        ("smtp://a%40b.com:p%2F+%25:@h", {"username": "a@b.com", "password": "p/+%:"}),
        ("smtp://a@b.com:p@ss@h", {"username": "a@b.com", "password": "p@ss", "host": "h"}),
        (
            "smtp://h?connections=3&rate=30/m&timeout=5s&ehlo=a.example.com&pipelining=false",
            {"connections": 3, "rate": "30/m", "timeout": 5, "pipelining": False},
        ),
    ],
)
def test_a_url_says_the_same_as_fields(url, expected):
    spec = parse_spec("main", fields_from_url(url))
    found = public_fields(spec) | dict(spec.settings)
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    "url",
    [
        f"u:{SECRET}@h",
        f"https://u:{SECRET}@h",
        f"smtp://u:{SECRET}",
        f"smtp://u:{SECRET}@",
        f"smtp://u:{SECRET}@h:port",
        f"smtp://u:{SECRET}%ff@h",
        *(f"smtp://u:{s}{mark}{SECRET}@h" for s in ("", "25", SECRET) for mark in "/?#["),
        f"smtp://u:{SECRET}@h?password={SECRET}",
        f"smtp://u:{SECRET}@h?{SECRET}",
        f"smtp://u:{SECRET}@h?connections=many",
        f"smtp://u:{SECRET}@h?tls=none&tls=tls",
        f"smtps://u:{SECRET}@h?tls=none",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(InvalidRequestError) as refusal:
        parse_spec("main", fields_from_url(url))
    assert SECRET.lower() not in refusal.value.message.lower()
