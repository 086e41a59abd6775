"""The released settings, in each way of giving them, and the provider kinds with theirs."""

import json
import os
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from mailsvc import ConfigError, MailService
from tests.support.mail import HELLO
from tests.support.released import Pins
from tests.support.smtp import authority

WAYS = ("argument", "environment", "file")
KEY = "k" * 32
#: For each setting, a value as Python and TOML give it, the same as text, and a wrong one.
BOOT = {
    "data_dir": ("state", "state", 7),
    "database_url": ("sqlite:///other.db", "sqlite:///other.db", 7),
    "admin_key": (KEY, KEY, "short"),
    "secret_key": (KEY, KEY, "short"),
    "allow_recipients": (["a.example", "b@c.example"], "a.example, b@c.example", 7),
    "templates_dir": (".", ".", 7),
    "public_url": ("https://mail.example.com/", "https://mail.example.com/", "nowhere"),
    "smtp_listen": ("127.0.0.1:2525", "127.0.0.1:2525", "nowhere"),
    "smtp_tls_cert": ("cert.pem", "cert.pem", 7),
    "smtp_tls_key": ("key.pem", "key.pem", 7),
    "smtp_require_tls": (False, "no", "perhaps"),
    "smtp_trust": (["10.0.0.0/8", "::1"], "10.0.0.0/8 ::1", "near"),
    "webhook_allow": (["10.0.0.0/8", "::1"], "10.0.0.0/8,::1", "near"),
    "trusted_proxies": (["10.0.0.0/8", "::1"], "10.0.0.0/8;::1", "near"),
    "chat_allow": (["json", "ntfy"], "json,ntfy", 7),
    "log_level": ("debug", "DEBUG", "loud"),
    "log_format": ("json", "json", "xml"),
    "lease_seconds": (1.5, "1.5", "long"),
    "max_idle_seconds": (2, "2", "long"),
    "shutdown_seconds": (3, "3", "long"),
    "maintenance_seconds": (4, "4", "long"),
}
LIVE = {
    "from": ("Shop <shop@example.com>", "Shop <shop@example.com>", "shop"),
    "queue_delivery": (False, "off", "perhaps"),
    "retries": (5, "5", "many"),
    "timezone": ("Asia/Tokyo", "Asia/Tokyo", "Mars"),
    "brand_name": ("Shop", "Shop", "n" * 101),
    "brand_logo_url": ("https://example.com/a.png", "https://example.com/a.png", "a.png"),
    "brand_color": ("#00AA00", "#00AA00", "green"),
    "keep_jobs": ("36h", "36h", "long"),
    "keep_content": ("2d", "2d", "long"),
    "keep_emails": ("3d", "3d", "long"),
}
#: What each kind needs. No worker runs and nothing is sent, so no host is ever reached.
KINDS = {
    "smtp": {"host": "127.0.0.1"},
    "log": {},
    "ses": {"region": "eu-west-1", "username": "u", "password": "p"},
    "microsoft365": {"username": "u@example.com", "password": "p"},
    "gmail": {"username": "u@example.com", "password": "p"},
    "postmark": {"password": "p"},
    "sendgrid": {"password": "p"},
    "mailgun": {"username": "u", "password": "p"},
    "brevo": {"username": "u", "password": "p"},
    "resend": {"password": "p"},
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def service(tmp_path, monkeypatch):
    """`service(way, settings)` is not started, and has only these settings."""

    def service(way, settings):
        with monkeypatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("MAILSVC_")]:
                patch.delenv(name)
            if way == "argument":
                return MailService(worker=False, **settings)
            if way == "environment":
                for name, value in settings.items():
                    patch.setenv(f"MAILSVC_{name.upper()}", str(value))
                return MailService(worker=False)
            lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
            (tmp_path / "mailsvc.toml").write_text("".join(lines))
            return MailService(worker=False, config="mailsvc.toml")

    return service


def in_effect(mail, name):
    """The one look inside: most boot settings show only in what a running server does."""
    value = getattr(mail.config, name)
    if isinstance(value, tuple | list):
        return [str(each) for each in value]
    return value if isinstance(value, int | float | None) else str(value)


def live(mail, name):
    state = mail.settings.get()[name]
    return {"value": state.value, "source": state.source, "effective": state.effective}


def test_each_setting_keeps_its_default_and_is_read_in_three_ways(service, request):
    pins = Pins(request)
    bare = service("argument", {})
    for name, (typed, text, _) in (BOOT | LIVE).items():
        read = live if name in LIVE else in_effect
        seen = {"default": read(bare, name)}
        for way in WAYS:
            seen[way] = read(service(way, {name: text if way == "environment" else typed}), name)
        pins.note(name, seen)
    for name, word in (("allow_recipients", "all"), ("smtp_listen", "off"), ("public_url", "")):
        pins.note(f"{name}={word}", in_effect(service("environment", {name: word}), name))
    pins.note("from_", live(service("argument", {"from_": "a@example.com"}), "from"))
    pins.check()


@pytest.mark.parametrize("way", WAYS)
def test_a_wrong_value_stops_the_start_and_is_named(service, way):
    for name, (_, _, wrong) in (BOOT | LIVE).items():
        if way != "environment" or isinstance(wrong, str):
            with pytest.raises(ConfigError, match=f"(?i){name}"):
                service(way, {name: wrong})


def test_an_unknown_name_is_refused_except_in_the_environment(service):
    service("environment", {"colour": "red"})
    for way in ("argument", "file"):
        with pytest.raises(ConfigError, match="colour"):
            service(way, {"colour": "red"})


def test_an_argument_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text('retries = 1\nbrand_name = "file"\nkeep_jobs = "1d"\n')
    monkeypatch.setenv("MAILSVC_CONFIG", "a.toml")
    monkeypatch.setenv("MAILSVC_RETRIES", "2")
    monkeypatch.setenv("MAILSVC_BRAND_NAME", "environment")
    mail = MailService(retries=3, brand_name=None)
    found = [live(mail, name)["value"] for name in ("retries", "brand_name", "keep_jobs")]
    assert found == [3, "environment", "1d"]


async def test_live_settings_are_saved_and_reset(mail, api):
    for name, (typed, text, _) in LIVE.items():
        before = live(mail, name)
        for value in (typed, text):
            assert (await api.patch("/settings", json={name: value})).json()[name][
                "source"
            ] == "saved"
        await mail.settings.reset(name)
        assert live(mail, name) == before
        await mail.settings.update(**{name: typed})
        assert live(mail, name)["source"] == "saved"


@pytest.mark.parametrize("way", WAYS)
async def test_four_settings_can_be_read_from_files(service, way, smtp, database_url, client_for):
    values = {
        "admin_key": "a" * 32,
        "secret_key": "s" * 32,
        "database_url": database_url,
        "smtp_url": f"{smtp.url()} {smtp.url()}",
    }
    for name, value in values.items():
        Path(name).write_text(f"{value}\n")

    async with service(way, {f"{name}_file": name for name in values}) as mail:
        providers = (await client_for(mail, "a" * 32).get("/providers")).json()["data"]
        sent = await mail.send_inline(**HELLO, from_="shop@example.com")

    assert [provider["name"] for provider in providers] == ["smtp", "smtp-2"]
    async with service(way, values) as mail:
        assert (await mail.emails.get(sent.id)).status == "sent"
        assert len((await mail.providers.list()).data) == 2


async def test_with_no_settings_the_data_is_in_the_working_folder(service):
    async with service("argument", {}):
        found = {file.name for file in Path("data").iterdir()}
    assert found >= {"mailsvc.db", "secret.key"}


def test_the_provider_kinds_keep_their_settings(request):
    pins = Pins(request)
    for name in KINDS:
        [entry] = entry_points(group="mailsvc.providers", name=name)
        kind = entry.load()
        required = [setting.name for setting in kind.settings if setting.required]
        seen = {"connections": kind.connections, "rate": kind.rate, "delivers": kind.delivers}
        pins.note(name, seen | {"needs": sorted(required)})
        for setting in kind.settings:
            keys = ("type", "default", "choices", "secret", "directs_secrets")
            pins.note(f"{name} {setting.name}", {key: getattr(setting, key) for key in keys})
    pins.check()


async def test_providers_are_declared_by_table_and_by_url(start, request):
    pins = Pins(request)
    Path("password").write_text("p\n")
    Path("a.toml").write_text(
        '[providers.by_file]\nhost = "127.0.0.1"\nusername = "u"\npassword_file = "password"\n'
        '[providers.by_env]\nhost = "127.0.0.1"\nusername = "u"\npassword_env = "PASSWORD"\n'
        'tls = "tls"\norder = 1\nfrom_domains = ["example.com"]\nenabled = false\nrate = "9/h"\n'
    )
    pins.names["ca"] = authority()[1]
    urls = [
        "smtp://127.0.0.1",
        "smtps://u%40a:p@127.0.0.1",
        "smtp://127.0.0.1?tls=none&connections=2&rate=30/m&timeout=5s&ehlo=a.example&pipelining=0",
        f"smtp://127.0.0.1:2525?ca_file={pins.names['ca']}",
    ]
    tables = {name: {"kind": name, **fields} for name, fields in KINDS.items()}
    for given in (
        {"providers": tables},
        {"config": "a.toml", "environ": {"PASSWORD": "p"}},
        {"smtp_url": urls},
    ):
        mail = await start(worker=False, **{"smtp_url": None} | given)
        for provider in (await mail.providers.list()).data:
            # Under a name of its own, since a `port` is elsewhere one that a test was lent.
            seen = provider | {"port_in_effect": provider.get("port")}
            pins.note(f"{next(iter(given))}: {provider['name']}", seen, loose=["title"])
    pins.check()
