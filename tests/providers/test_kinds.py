"""Finding kinds through entry points, and the kinds that are built in."""

import logging
import sys
from importlib.metadata import EntryPoint, entry_points

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.model.rates import Rate
from mailsvc.providers import builtin, kinds
from mailsvc.providers.spec import merge_fields, parse_spec, public_fields
from mailsvc.testing.conformance import outgoing
from tests.support.vendors import VENDORS

LOGIN = {"username": "mailer", "password": "correct horse"}
PRESETS = {
    "ses": ("email-smtp.eu-west-1.amazonaws.com", 587, "starttls"),
    "microsoft365": ("smtp.office365.com", 587, "starttls"),
    "gmail": ("smtp.gmail.com", 587, "starttls"),
    "postmark": ("smtp.postmarkapp.com", 587, "starttls"),
    "sendgrid": ("smtp.sendgrid.net", 587, "starttls"),
    "mailgun": ("smtp.mailgun.org", 587, "starttls"),
    "brevo": ("smtp-relay.brevo.com", 465, "tls"),
    "resend": ("smtp.resend.com", 587, "starttls"),
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source):
        (tmp_path / "odd_plugin.py").write_text(source)
        info = tmp_path / "odd_plugin-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: odd-plugin\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[mailsvc.providers]\n{name} = odd_plugin:KIND\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(kinds, "_loaded", {})

    yield install
    sys.modules.pop("odd_plugin", None)


def test_an_unknown_kind_is_refused_with_the_known_ones():
    with pytest.raises(InvalidRequestError, match=r"^kind: 'pigeon' .* ses, ses_api, smtp"):
        kinds.find_kind("pigeon")


@pytest.mark.parametrize("source", ["import not_there", "raise SystemExit(1)", "KIND = 7", "def ("])
def test_a_plug_in_that_fails_to_load_harms_no_other_kind(install, source):
    install("odd", source)
    with pytest.raises(InvalidRequestError, match=r"^kind: the plug-in 'odd' failed to load"):
        kinds.find_kind("odd")
    assert kinds.all_kinds().keys() == {"smtp", "log", *PRESETS, *VENDORS}


def test_a_plug_in_cannot_take_a_built_in_name(install):
    install("smtp", "from mailsvc.providers.builtin import log as KIND")
    assert kinds.find_kind("smtp") is builtin.smtp


def test_a_plug_in_that_raises_on_creation_shows_no_secret(install):
    install(
        "odd",
        "from mailsvc.providers.contract import *\n"
        "KIND = ProviderKind(title='Odd', settings=(Setting('key', 'Key', secret=True),),\n"
        "                    create=lambda setup: {}[setup.settings['key']])",
    )
    with pytest.raises(InvalidRequestError) as refusal:
        parse_spec("odd", {"kind": "odd", "key": "correct horse"})
    assert refusal.value.message == "kind: the plug-in failed: KeyError: '[hidden]'"


@pytest.mark.parametrize("kind", PRESETS)
def test_a_preset_needs_only_credentials(kind):
    region = {"region": "eu-west-1"} if kind == "ses" else {}
    shown = public_fields(parse_spec("main", {"kind": kind, **LOGIN, **region}))
    assert (shown["host"], shown["port"], shown["tls"]) == PRESETS[kind]


def test_microsoft_365_carries_its_limits_until_they_are_overridden():
    spec = parse_spec("main", {"kind": "microsoft365", **LOGIN})
    assert (spec.connections, spec.rate) == (3, Rate(30, 60_000))
    unlimited = parse_spec("main", merge_fields(spec, {"rate": "off"}, replace=False))
    written_back = merge_fields(unlimited, public_fields(unlimited), replace=True)
    assert parse_spec("main", written_back).rate is None


def test_the_host_of_ses_follows_its_region_even_after_it_was_written_back():
    spec = parse_spec("main", {"kind": "ses", "region": "eu-west-1", **LOGIN})
    moved = public_fields(spec) | {"region": "us-east-2"}
    with pytest.raises(InvalidRequestError, match=r"^password: must be given again"):
        merge_fields(spec, moved, replace=True)
    assert parse_spec("main", moved | LOGIN).settings["host"].split(".")[1] == "us-east-2"


@pytest.mark.parametrize("region", [None, "Ireland", "eu-west-1.example.com/"])
def test_ses_needs_a_real_region(region):
    with pytest.raises(InvalidRequestError, match=r"^region: "):
        parse_spec("main", {"kind": "ses", "region": region, **LOGIN})


@pytest.mark.parametrize(
    ("kind", "username"), [("sendgrid", "apikey"), ("resend", "resend"), ("postmark", "the-key")]
)
async def test_a_preset_knows_the_user_name_that_goes_with_a_key(serve, provide, kind, username):
    server = serve(tls="starttls", login=(username, "the-key"))
    fields = server.fields(kind=kind, username=None)
    assert (await provide(fields).check()).reply.startswith("235")
    assert "the-key" not in str(public_fields(parse_spec("main", fields)))


async def test_the_log_kind_says_that_it_sends_nothing_and_logs_no_content(provide, caplog):
    caplog.set_level(logging.DEBUG)
    mail = outgoing("ada@example.com", subject="Code 4711", text="Code 4711")
    results = await provide({"kind": "log"}).send(mail)
    assert results["ada@example.com"].reply.startswith("Not sent")
    assert not builtin.log.delivers
    assert mail.id in caplog.text
    assert "Code" not in caplog.text
    assert "ada@" not in caplog.text


def test_a_plug_in_keeps_a_kinds_name_that_was_added_later(install, monkeypatch):
    install("resend_api", "from mailsvc.providers.builtin import log as KIND")
    ours = EntryPoint("resend_api", "mailsvc.providers.builtin:resend", kinds.GROUP)
    found = list(entry_points(group=kinds.GROUP))
    for entries in ([ours, *found], [*found, ours]):
        monkeypatch.setattr(kinds, "entry_points", lambda group, entries=entries: entries)
        monkeypatch.setattr(kinds, "_loaded", {})
        assert kinds.find_kind("resend_api") is builtin.log


def test_a_plug_in_keeps_its_own_settings_named_like_our_limits(install):
    install(
        "odd",
        "from mailsvc.providers.contract import *\n"
        "own = Setting('max_bytes', 'Most'), Setting('dkim.selector', 'Selector')\n"
        "KIND = ProviderKind(title='Odd', settings=own, create=lambda setup: None)",
    )
    fields = {"kind": "odd", "max_bytes": "5 MB", "dkim": {"selector": "s"}, "max_recipients": 9}
    spec = parse_spec("odd", fields)
    assert spec.settings == {"max_bytes": "5 MB", "dkim.selector": "s"}
    assert (spec.max_bytes, spec.dkim, spec.max_recipients) == (None, True, 9)
    assert fields.items() <= public_fields(spec).items()
    as_log = merge_fields(spec, {"kind": "log"}, replace=False)
    assert as_log == {"kind": "log", "max_recipients": 9}


def test_only_ses_is_unsigned_and_limited_until_that_is_overridden():
    assert [name for name in PRESETS if not kinds.find_kind(name).dkim] == ["ses"]
    spec = parse_spec("main", {"kind": "ses", "region": "eu-west-1", **LOGIN})
    assert (spec.max_recipients, spec.max_bytes, spec.dkim) == (50, None, False)
    lifted = parse_spec("main", spec.written | {"max_recipients": 0, "dkim": True})
    again = parse_spec("main", merge_fields(lifted, public_fields(lifted), replace=True))
    assert (again.max_recipients, again.dkim) == (None, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_bytes", -1), ("max_bytes", "10MB"), ("max_recipients", 2**40), ("dkim", "yes")],
)
def test_a_bad_limit_is_refused_by_name(name, value):
    with pytest.raises(InvalidRequestError, match=f"^{name}: must be"):
        parse_spec("main", {"kind": "log", name: value})
