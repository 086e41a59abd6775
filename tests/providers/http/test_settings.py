"""The settings of the HTTPS kinds, and what it costs to have them installed."""

import subprocess
import sys

import pytest

from mailsvc.model.errors import InvalidRequestError
from mailsvc.providers.spec import merge_fields, parse_spec

CLIENT = {"tenant": "example.com", "client_id": "mailer", "client_secret": "secret"}
FIELDS = {
    "ses_api": {"region": "eu-west-1", "access_key_id": "AKIA", "secret_access_key": "secret"},
    "microsoft_graph": {"mailbox": "shop@example.com", "oauth2": CLIENT},
    "mailgun_api": {"domain": "mg.example.com", "api_key": "secret"},
    "postmark_api": {"server_token": "secret"},
    "sendgrid_api": {"api_key": "secret"},
    "resend_api": {"api_key": "secret"},
}


def fields(kind, **changes):
    return {"kind": kind, **FIELDS[kind], **changes}


@pytest.mark.parametrize(
    ("kind", "changes", "url"),
    [
        ("ses_api", {}, "https://email.eu-west-1.amazonaws.com"),
        ("microsoft_graph", {}, "https://graph.microsoft.com"),
        ("mailgun_api", {}, "https://api.mailgun.net"),
        ("mailgun_api", {"region": "eu"}, "https://api.eu.mailgun.net"),
        ("postmark_api", {}, "https://api.postmarkapp.com"),
        ("sendgrid_api", {"region": "eu"}, "https://api.eu.sendgrid.com"),
        ("resend_api", {"base_url": "https://example.com/mail/ "}, "https://example.com/mail"),
    ],
)
async def test_the_url_is_the_vendors_unless_another_is_given(provide, kind, changes, url):
    assert provide(fields(kind, **changes)).pool.base_url == url


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("resend_api", "base_url", "http://example.com"),
        ("resend_api", "base_url", "https://me:hunter2@example.com"),
        ("resend_api", "base_url", "https://example.com/?key=hunter2"),
        ("resend_api", "base_url", "example.com"),
        ("resend_api", "timeout", "11m"),
        ("resend_api", "api_key", "hunter2\r\nX: y"),
        ("postmark_api", "server_token", "hunter2é"),
        ("postmark_api", "message_stream", "Default Transactional Stream"),
        ("mailgun_api", "domain", "example.com/../other"),
        ("sendgrid_api", "region", "asia"),
        ("microsoft_graph", "mailbox", "../me"),
        ("microsoft_graph", "oauth2", None),
        ("ses_api", "region", "example.com/"),
        ("ses_api", "configuration_set", "arn:aws:ses:eu-west-1:1:configuration-set/a"),
        ("ses_api", "secret_access_key", None),
    ],
)
def test_a_bad_value_is_refused_by_its_name_and_is_not_repeated(kind, name, value):
    with pytest.raises(InvalidRequestError, match=rf"^{name}[.:]") as refusal:
        parse_spec("main", fields(kind, **{name: value}))
    assert "hunter2" not in refusal.value.message


def test_ses_takes_a_key_or_the_hosts_credentials_but_not_both():
    with pytest.raises(InvalidRequestError, match=r"^access_key_id: must be null"):
        parse_spec("main", fields("ses_api", ambient_credentials=True))


def test_ses_without_botocore_says_which_extra_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(InvalidRequestError, match=r"^kind: .*the extra aws"):
        parse_spec("main", fields("ses_api"))


@pytest.mark.parametrize("kind", FIELDS)
def test_a_stored_secret_does_not_follow_a_new_base_url(kind):
    saved = parse_spec("main", fields(kind))
    with pytest.raises(InvalidRequestError, match="must be given again"):
        merge_fields(saved, {"base_url": "https://example.com"}, replace=False)


def test_listing_and_saving_the_kinds_imports_neither_botocore_nor_httpx():
    program = f"""
import sys
from mailsvc.providers import kinds, spec
kinds.all_kinds()
for fields in {list(map(fields, FIELDS))}:
    spec.parse_spec("main", fields)
print(sorted({{"botocore", "httpx"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


async def test_the_apis_description_allows_a_region_of_any_kind(api):
    assert '"enum":["us","eu"' not in (await api.get("/openapi.json")).raise_for_status().text
